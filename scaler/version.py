"""Tells which release is running.

The version is written only in `pyproject.toml`, and is read here from the installed package.
"""

from importlib import metadata

try:
    VERSION = metadata.version("keda-azure-scaler")
except metadata.PackageNotFoundError:
    # `python -m scaler` also runs in a checkout that was never installed.
    VERSION = "unknown"
