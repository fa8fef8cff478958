"""Supervise workers, sweep, store, and scale out."""
