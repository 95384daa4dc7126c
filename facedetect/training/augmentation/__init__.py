"""Data augmentation.

Each transform is implemented once, in `geometric`, `photometric` or `occlusion`. The other modules
draw the transforms' parameters and compose them, for one kind of output each: `windows` for the
scan's positives, `images` for the later steps, and `variants` and `mosaics` for small sets.
"""
