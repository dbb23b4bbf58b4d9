#!/bin/bash
# Registers or removes the agent. Files in the current folder stand for the state in Azure.

if [[ " $* " != *" --token $(<valid-token) "* ]]; then
  echo "token refused" >>events
  exit 1
fi

if [[ $1 == remove ]]; then
  if [[ -e assigned-build ]]; then
    echo "removal refused" >>events
    exit 1
  fi
  if rm registration 2>/dev/null; then
    echo "removed" >>events
  fi
  exit 0
fi

echo "registering" >>events
while [[ -e registration-is-slow ]]; do sleep 1; done
if [[ -e registration-fails ]]; then
  exit 1
fi

# The environment becomes the agent's capabilities, except for the names in VSO_AGENT_IGNORE.
env | grep -Ev "^(${VSO_AGENT_IGNORE//,/|})=" >capabilities
echo "$*" >registration
echo "registered" >>events
