#!/bin/bash
# Restarts the agent after every exit code 3 or 4. Signals are not passed on.
# Like the file in the agent's repository, this one is not executable.

while true; do
  ./listener.sh "$@"
  code=$?
  if ((code != 3 && code != 4)); then exit "$code"; fi
done
