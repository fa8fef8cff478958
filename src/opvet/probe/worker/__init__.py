"""Runs inside the Paddle under test: standard library, NumPy and Paddle only, on Python 3.9 and later."""
