"""The error that every opvet function raises for a job it cannot do."""


class OpvetError(Exception):
    """opvet could not do the job. The message names the cause and what to do; the command exits 2."""
