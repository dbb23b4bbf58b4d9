"""Describes what the server has decided and why, for `/status`, `/metrics` and `explain`.

`gather.py` builds the `Status` of `report.py` on request. Nothing here changes a decision.
"""
