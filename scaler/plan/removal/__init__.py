"""What to do to Jobs and agents. `scaler/control/duties/` does it."""
