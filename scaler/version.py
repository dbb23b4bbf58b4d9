"""Tells which release is running, for `--version` and for the metric `build_info`.

The version is written only in `pyproject.toml`, and is read here from the installed package.
"""

from importlib import metadata

VERSION = metadata.version("keda-azure-scaler")
