"""How many Jobs are kept warm: by a schedule, or learnt from when builds come."""
