"""Works out what to tell users about a plan: why builds wait, and what is wrong with pods.

Every finding is a `Condition` (see `condition.py`). Nothing in this package changes the number of
Jobs, so a wrong diagnosis can mislead a reader but can never hold a build back.
"""
