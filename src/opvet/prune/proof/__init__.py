"""Build the CPU kernels that a plan keeps against a wheel, and run models on them."""
