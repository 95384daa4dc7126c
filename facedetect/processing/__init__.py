"""Running detection over files, videos and live sources, and writing the outputs."""
