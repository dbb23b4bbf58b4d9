#!/bin/bash
# The agent's own process. A test gives it orders by creating files.

trap 'echo "cancelled by SIGTERM" >>events; exit 1' TERM
once=false
if [[ " $* " == *" --once "* ]]; then once=true; fi

env >build-environment
echo "online" >>events

while sleep 1; do
  if [[ -e crash ]]; then
    exit 1
  fi

  if rm update 2>/dev/null; then
    if $once; then exit 4; fi
    exit 3
  fi

  if [[ -e registration ]] && mv queued-build assigned-build 2>/dev/null; then
    echo "build started" >>events
    until rm finish-build 2>/dev/null; do sleep 1; done
    echo "build finished" >>events
    if [[ ! -e assign-second-build ]]; then rm assigned-build; fi
    if $once; then exit 0; fi
  fi
done
