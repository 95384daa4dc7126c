"""Drawing detections, crops, contact sheets and plots."""
