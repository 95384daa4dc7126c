"""Scoring a detector on labeled images, and reporting its errors."""
