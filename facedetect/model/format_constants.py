"""Constants that decide a model's results but are not stored in its file.

They are part of the definition of format versions 1 to 3, and apply to OpenCV XML cascades too:
a saved model's thresholds, weights and calibration were fitted with these values. To change one,
add a format version that stores it in the model, and keep the value here for older files.

The same rule covers these constants of the layers below, which cannot import this module:

- `geometry`: DUPLICATE_IOU_THRESHOLD, CONTAINMENT_THRESHOLD, NOSE_DEPTH
- `imaging.color`: CHROMA_GAIN, CHROMA_DARK_OFFSET, NEUTRAL_CHROMA
- `imaging.pyramid`: MAX_TILE_ROWS, because neighbor suppression stops at a tile's border
- `features.channels`: CELL_SIZE, MIN_CONTRAST, CONTRAST_INSET, CONTRAST_CELLS, UNIT_CONTRAST
- `features.byte_planes`: the definition of every plane
- `features.channel_features`: THRESHOLD_BITS
- `features.packing`: BIN_COUNT
- `features.haar`: MIN_STANDARD_DEVIATION

tests/model/test_format_constants.py fails if any of them changes, or if saved models give other
detections.
"""

# Pyramid levels.
MAX_RELATIVE_OBJECT_SIZE = 2.0  # the largest object searched for, as a multiple of the image size
# An object that fills over LARGE_OBJECT_FRACTION of the image is often truncated or hard to
# localize, and its levels are cheap. It also gets the half steps between levels, if the model's
# scale_step exceeds COARSE_SCALE_STEP.
LARGE_OBJECT_FRACTION = 0.5
COARSE_SCALE_STEP = 1.3
# In a model with a forest, a level also finds objects smaller than its nominal size by this factor,
# so the first level is that much coarser than the minimum size.
FIRST_LEVEL_SCALE_FACTOR = 1.085

# Scan.
MAX_OVERHANG = 0.35  # the fraction of an object's box that may lie outside the image, on each side
FERN_TILE_COLUMNS = 256  # the search for local maxima stops at a tile's border
# A level with few windows can afford a higher pass rate. Between these window counts, the scan's
# thresholds decrease log-linearly by up to the model's small_level_score_bias.
LARGE_LEVEL_WINDOW_COUNT = 2**15
SMALL_LEVEL_WINDOW_COUNT = 2**8

# Rotated views, for `any_angle`.
ROTATION_STEP_DEGREES = 60  # the shipped scans find faces that are rolled by half of this
# Trimmed from each side of a view, as a fraction of the image's shorter side. The corners that this
# removes are a sixth of the view's area, but hold only 1% of the image.
ROTATED_VIEW_TRIM_FRACTION = 0.07
# Image pixels per view pixel. The smallest faces are still found, in a sixth fewer pixels.
ROTATED_VIEW_SCALE = 1.09

# Regression.
MAX_REGRESSION_OUTPUT = 0.5  # no window is further than this from a face that it responds to
REGRESSION_CELL_GAIN = 64  # multiplies a cell's value after the division by its patch's contrast
REGRESSION_MAX_GRAY_CONTRAST = 2**15  # the upper limit of the gray channel's divisor
SECONDARY_PATCH_MIN_CONTRAST = 8.0  # replaces MIN_CONTRAST in every patch but the first
# Multiplies landmark offsets, so that the ridge penalty treats them about as it does the cells.
REGRESSION_LANDMARK_GAIN = 8

# Merging and filtering.
MERGE_TEMPERATURE = 2.0  # a detection that scores this much below the best has 1/e of its weight
MAX_NEAR_DUPLICATE_ANGLE_DEGREES = 20  # near-duplicates merge only if their angles agree this well
MAX_CENTER_OVERHANG = 0.2  # how far outside the image a box's center may be, in box sizes
