"""Decides which Jobs and agents may be removed, without removing any.

`candidates.py` chooses the Jobs, `removable.py` checks them again just before the deletion, and
`steps.py` picks the next write to Azure or Kubernetes. The code in `scaler/control/tasks/` makes
those writes. The rules are described for users in docs/concepts/removal.md.
"""
