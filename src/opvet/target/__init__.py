"""The Paddle under test: how to start code in its interpreter, and what differs between its versions."""
