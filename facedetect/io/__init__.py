"""Reading and writing images, video and output files."""
