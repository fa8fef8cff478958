"""Runs saved models inside the Paddle under test."""
