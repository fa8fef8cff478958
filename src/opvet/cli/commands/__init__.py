"""A module for each command. Its `command` function parses arguments, calls the library and prints."""
