"""This package reads, checks and edits users' manifests for `check`, `migrate` and `replay`.

It works on files only, and contacts neither a cluster nor Azure. `files.py` reads the files,
`review.py` runs the checks, and `migration.py` decides what `migrate` changes.
"""
