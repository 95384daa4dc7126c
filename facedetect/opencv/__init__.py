"""`CascadeClassifier`, OpenCV's pyramid and grouping, and the download of its stock cascades."""
