"""The feature types that a cascade can use, and the integral images that they read."""

from facedetect.features.channel_features import ChannelFeatures
from facedetect.features.feature_type import FeatureType
from facedetect.features.haar import Haar
from facedetect.features.lbp import LocalBinaryPatterns

FEATURE_TYPES: dict[str, type[FeatureType]] = {
    "channels": ChannelFeatures,
    "haar": Haar,
    "lbp": LocalBinaryPatterns,
}
