"""Collecting the samples that each step is fitted to."""
