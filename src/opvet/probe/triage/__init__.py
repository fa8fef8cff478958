"""From the failures of a run to its findings: shrink, write a script, name the kernel, report."""
