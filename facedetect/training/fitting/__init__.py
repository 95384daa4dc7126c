"""Fitting each kind of model step to samples."""
