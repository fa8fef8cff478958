"""Code that runs inside the Paddle under test."""
