"""Running a model on an image: the scan, regressions, forests and non-maximum suppression."""
