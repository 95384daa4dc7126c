"""Pruning, calibration and validation of a fitted model."""
