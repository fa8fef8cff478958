"""Run a real Paddle build and find operators that crash or compute wrongly."""
