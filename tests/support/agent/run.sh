#!/bin/bash
# Restarts the agent once, and only after exit code 4. Signals are not passed on.

./listener.sh "$@"
code=$?
if ((code != 4)); then exit "$code"; fi
./listener.sh "$@"
exit $?
