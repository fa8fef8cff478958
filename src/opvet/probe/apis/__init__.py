"""One table of what is special about an API: preconditions, missing calls and waivers."""
