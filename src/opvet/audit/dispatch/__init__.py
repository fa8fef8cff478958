"""Make a kernel a template over its index type, and let its launcher choose 32 or 64 bits by size."""
