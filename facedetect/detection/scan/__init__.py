"""The sliding-window scan, the first step of every model."""
