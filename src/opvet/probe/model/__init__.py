"""Calls, programs and failures as typed data, and a program's printer. Workers import this too: no Paddle."""
