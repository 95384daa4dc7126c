"""Finding the faces that a video's alpha channel makes too faint to detect, or draws itself.

Compositing erases transparent pixels, but a translucent face remains in the output at low
contrast, and a face drawn in the alpha channel can remain as a negative.
"""

from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice

from facedetect.anonymization.high_recall import DetectorFactory
from facedetect.anonymization.redaction import RedactionStyle
from facedetect.anonymization.video_search import FrameFaces, find_faces_to_hide
from facedetect.io.video_frame import Layer, VideoFrame
from facedetect.io.video_reader import VideoReader

_EXTRA_LAYERS = Layer.COLOR, Layer.ALPHA, Layer.INVERTED_ALPHA
_LAYER_ID_OFFSET = 1_000_000  # keeps the layers' track ids distinct; id 0 means no track


def find_faces_in_all_layers(
    reader: VideoReader,
    get_detector: DetectorFactory,
    style: RedactionStyle,
    should_stop: Callable[[], bool],
) -> Generator[tuple[VideoFrame, FrameFaces]]:
    """Yield each frame of `reader` with the faces to hide in it and its doubtful boxes.

    From the first frame with translucent pixels, the faces of the other layers are included,
    unless `style` already covers them.
    """
    with ExitStack() as stack:

        def search_layer(layer: Layer, start_index: int) -> Iterator[FrameFaces]:
            # Gap filling looks ahead. A second decoder avoids holding those frames in memory.
            layer_reader = VideoReader(reader.source, threads=reader.threads, layer=layer)
            stack.callback(layer_reader.close)
            results = find_faces_to_hide(layer_reader, get_detector, should_stop)
            return islice(results, start_index, None)

        extra_searches: list[Iterator[FrameFaces]] = []
        for frame, (faces, doubtful) in zip(reader, search_layer(Layer.COMPOSITE, 0), strict=False):
            if not extra_searches and frame.has_translucent_pixels():
                extra_searches = [search_layer(layer, frame.index) for layer in _EXTRA_LAYERS]
            for layer_number, search in enumerate(extra_searches, 1):
                layer_faces, _ = next(search)
                faces = faces + [
                    replace(face, id=face.id + layer_number * _LAYER_ID_OFFSET if face.id else 0)
                    for face in layer_faces
                    if not any(style.covers(known_face, face) for known_face in faces)
                ]
            yield frame, (faces, doubtful)
