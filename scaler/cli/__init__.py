"""The commands of `keda-azure-scaler`.

`main.py` is the entry point. Each command is a module of the same name, with the functions
`add_arguments` and `run`. The other modules are parts of those commands.
"""
