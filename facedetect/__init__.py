"""Viola-Jones face detection and cascade training."""

# Lazy, so that `facedetect --help` does not import numba.
from facedetect.version import __version__ as __version__
lazy from facedetect.anonymization.redaction import hide_faces
lazy from facedetect.boosting.estimator import AdaBoost
lazy from facedetect.detection.detector import Detector, detect
lazy from facedetect.detection.result import Result
lazy from facedetect.errors import FacedetectError
lazy from facedetect.evaluation.runner import evaluate
lazy from facedetect.evaluation.scoring import Evaluation
lazy from facedetect.geometry import Face
lazy from facedetect.io.image_reader import read_picture
lazy from facedetect.opencv.classifier import CascadeClassifier
lazy from facedetect.processing.batch import detect_many
lazy from facedetect.processing.video import annotate_video, track_video
lazy from facedetect.tracking.tracked_frame import TrackedFrame
lazy from facedetect.tracking.tracker import TrackedFace, Tracker
lazy from facedetect.training.trainer import train
lazy from facedetect.visualization.cropping import crop_face
lazy from facedetect.visualization.drawing import draw_faces
lazy from facedetect.visualization.explain import explain

__all__ = [
    "AdaBoost",
    "CascadeClassifier",
    "Detector",
    "Evaluation",
    "Face",
    "FacedetectError",
    "Result",
    "TrackedFace",
    "TrackedFrame",
    "Tracker",
    "annotate_video",
    "crop_face",
    "detect",
    "detect_many",
    "draw_faces",
    "evaluate",
    "explain",
    "hide_faces",
    "read_picture",
    "track_video",
    "train",
]
