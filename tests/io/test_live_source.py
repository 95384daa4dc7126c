import threading
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from facedetect.io import live_source
from facedetect.io.live_source import LiveSource
from tests.helpers.clips import SMALL_FRAME, write_clip
from tests.helpers.live_sources import install_fake_camera


def test_a_file_plays_in_real_time_and_a_slow_consumer_gets_the_latest_frame(tmp_path):
    clip = write_clip(tmp_path / "a.mp4", [SMALL_FRAME] * 20)
    indices = []
    with closing(LiveSource(str(clip))) as source:
        start_time = time.monotonic()
        for frame in filter(None, source):
            assert frame.time <= time.monotonic() - start_time
            indices.append(frame.index)
            time.sleep(0.2)
    assert indices[0] == 0 and indices[-1] == 19 and len(indices) < 10


@pytest.mark.parametrize("platform", ["darwin", "linux", "win32"])
def test_only_macos_opens_a_camera_on_the_main_thread(monkeypatch, platform):
    capture = install_fake_camera(monkeypatch, [SMALL_FRAME] * 50)
    monkeypatch.setattr(live_source, "sys", SimpleNamespace(platform=platform))
    with closing(LiveSource("0")) as source:
        assert next(filter(None, source)).view.size == (160, 120)
    assert (capture.opening_thread is threading.main_thread()) == (platform == "darwin")
    assert capture.released.is_set()
