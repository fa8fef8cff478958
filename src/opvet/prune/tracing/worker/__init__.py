"""Runs saved models inside the Paddle under test."""

import zlib  # noqa: F401 - loaded after Paddle 2, it binds to the copy in that and crashes
