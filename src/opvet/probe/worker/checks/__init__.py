"""A module for each check, found by its file name. Its docstring is what `opvet explain` prints.

`plan(operator, settings)` gives calls, each with the parameters of one case, and runs nothing.
`trials(case)` gives that case's trials in order; it may run small calls to learn what to expect.
"""
