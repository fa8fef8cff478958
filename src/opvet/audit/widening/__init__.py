"""Give values 64 bits, where every use of them is of a kind that is known to be safe."""
