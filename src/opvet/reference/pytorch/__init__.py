"""The mapping from Paddle's APIs to PyTorch's. Only the peer's process imports it."""
