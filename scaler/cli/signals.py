"""Lets a long-running command finish its work when it is told to stop.

Kubernetes stops a pod with SIGTERM, and Ctrl-C sends SIGINT. By default both interrupt the process
wherever it is. A command that has to clean up first waits for the event from this module instead.
"""

import asyncio
import signal


def stop_event() -> asyncio.Event:
    """Return an event that SIGTERM and SIGINT set. Call this inside the running event loop."""
    event = asyncio.Event()
    loop = asyncio.get_running_loop()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(signal_number, event.set)
    return event
