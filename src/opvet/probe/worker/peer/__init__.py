"""PyTorch as a judge. It runs in a process of its own, which may be another Python."""
