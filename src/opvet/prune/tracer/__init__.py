"""Find the kernels that saved models use. The worker imports this file, so it imports nothing."""
