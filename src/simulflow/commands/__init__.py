"""The subcommands, as thin layers over the functions that the workflow's rules also call.

Typer derives each command's name and flags from its function's and its parameters' names.
"""
