"""Tracking faces across video frames."""
