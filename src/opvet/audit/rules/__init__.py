"""One file for each rule. Every module here is imported, and its `@rule` functions are found."""
