"""All that is Paddle's: how to start it, run it eagerly or as a program, and read its errors and crashes."""
