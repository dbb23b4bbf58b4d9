"""What the holder of the Lease does between polls."""
