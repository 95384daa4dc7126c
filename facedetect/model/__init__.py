"""The model types and their file formats."""
