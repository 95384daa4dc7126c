"""Score thresholds, compared in log-odds so that one margin suits every model."""

from facedetect.geometry import logistic, logit

DOUBTFUL_LOGIT_MARGIN = 2.0  # a detection less than this below its threshold is listed for review


def subtract_logit(score: float, logit_offset: float) -> float:
    """Return the probability whose log-odds are `logit_offset` below those of `score`."""
    return float(logistic(logit(score) - logit_offset))
