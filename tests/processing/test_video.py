"""`track_video` and `annotate_video`."""

import numpy as np
import pytest

from facedetect import FacedetectError, annotate_video, track_video
from tests.helpers.clips import (
    FACE_HEIGHT,
    MOVING_FRAMES,
    make_checkered_scene,
    make_scene,
    read_clip,
    write_changing_clip,
    write_clip,
)


def test_a_face_that_is_missed_while_the_size_changes_stays_hidden(tmp_path):
    small_frames = [make_scene((100, 60), size=(160, 120))] * 3
    small_frames += [make_checkered_scene((100, 60), (160, 120))] * 20
    large_frames = [make_checkered_scene((200, 120))] * 20 + [make_scene((200, 120), zoom=2)] * 3
    clip = write_changing_clip(tmp_path / "in.h264", small_frames, large_frames)
    annotate_video(clip, tmp_path / "out.mp4", hide="solid")
    images, _ = read_clip(tmp_path / "out.mp4")
    assert [rgb[70:170, 160:240].max() < 20 for rgb in images] == [True] * 46


def test_an_upside_down_face_in_a_single_frame_is_hidden(tmp_path):
    frames = [make_scene()] * 2 + [make_scene((100, 120))[::-1]] + [make_scene()] * 2
    annotate_video(write_clip(tmp_path / "in.mp4", frames), tmp_path / "out.mp4", hide="solid")
    assert read_clip(tmp_path / "out.mp4")[0][2][100:140, 80:120].max() < 10


def test_a_4k_video_needs_no_options(tmp_path):
    frames = [np.rot90(make_scene((1500, 900), size=(2160, 3840), zoom=6))] * 2
    clip = write_clip(
        tmp_path / "4k.mp4", frames, prepare=lambda _, stream: stream.set_display_rotation(-90)
    )
    (_, _, (first,)), (_, _, (second,)) = track_video(clip)
    for face in first, second:
        assert face.x < 1500 < face.x + face.w and face.y < 900 < face.y + face.h
        assert face.h == pytest.approx(6 * FACE_HEIGHT, rel=0.3)


def test_an_existing_output_is_replaced_only_by_a_successful_call_with_overwrite(tmp_path):
    clip = write_clip(tmp_path / "in.mkv", MOVING_FRAMES, codec="mpeg4")
    (damaged := tmp_path / "damaged.mkv").write_bytes(clip.read_bytes()[:-2000])
    output = tmp_path / "out.mp4"
    annotate_video(clip, output, hide="solid")
    original = output.read_bytes()
    with pytest.raises(FacedetectError, match="overwrite"):
        annotate_video(clip, output)
    with pytest.raises(FacedetectError, match="cut short"):
        annotate_video(damaged, output, overwrite=True)
    assert output.read_bytes() == original and not list(tmp_path.glob(".*"))
    annotate_video(clip, output, overwrite=True)
    assert output.read_bytes() != original
