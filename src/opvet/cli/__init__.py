"""The `opvet` command."""
