"""Finds lines in the output of `explain`.

The output has one line for each build or pod. A test that looked for two phrases in the whole output
would also pass if the phrases were about different builds.
"""


def line_with(output, *phrases):
    """Return the line that holds all of the phrases. Fail unless there is exactly one such line."""
    matches = [line for line in output.splitlines() if all(phrase in line for phrase in phrases)]
    assert len(matches) == 1, f"{len(matches)} lines hold {phrases}:\n{output}"
    return matches[0]
