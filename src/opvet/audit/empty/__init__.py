"""What a host function does when one of its tensors has no elements."""
