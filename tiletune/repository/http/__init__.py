"""The repository behind `tiletune serve`. It needs only the standard library."""
