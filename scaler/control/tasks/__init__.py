"""The background tasks of the leader. Each runs until the Lease is lost, and no call waits for one."""
