"""The policy `auto`: a spare or a standby is held only where it is expected to save more than it costs."""
