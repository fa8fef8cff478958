"""From the fixes that findings carry to one patch that is checked, formatted and written."""
