"""A heat map of the scan's response at each image position."""

import numpy as np

from facedetect.tracking.search_scheduler import SearchScheduler


def compute_heat_map(scheduler: SearchScheduler, size: tuple[int, int]) -> np.ndarray:
    """Return, for each pixel, the highest response of a window centered on it.

    Args:
        scheduler: Holds the frame to scan.
        size: The map's (width, height), which may differ from the frame's.

    Returns:
        A (height, width) uint8 array. For a fern scan, it rises with the score and is 128 at the
        threshold. For a cascade, it runs from 0 for no stage passed to 255 for every stage.
    """
    pipeline, octaves = scheduler.pipeline, scheduler.octaves
    box = pipeline.model.scan.box
    heat = np.zeros(size[::-1], np.uint8)
    for tile in scheduler.tiles:
        responses = (255 * pipeline.scan.compute_response_map(octaves, tile)).astype(np.uint8)
        map_slices = []
        window_indices = []  # for rows, then columns: the window nearest to each pixel of the map
        for axis, tile_origin in (1, tile["y"]), (0, tile["x"]):
            box_center = box[axis] + box[axis + 2] / 2
            first_center = tile_origin + box_center * tile["scale"]
            window_step = tile["stride"] * tile["scale"]
            pixel_centers = (np.arange(size[axis]) + 0.5) * octaves.size[axis] / size[axis]
            nearest = np.rint((pixel_centers - first_center) / window_step).astype(np.intp)
            start, stop = np.searchsorted(nearest, [0, responses.shape[1 - axis]])
            map_slices.append(slice(start, stop))
            window_indices.append(nearest[start:stop])
        row_indices, column_indices = window_indices
        region = heat[tuple(map_slices)]
        np.maximum(region, responses.take(column_indices, 1).take(row_indices, 0), out=region)
    return heat
