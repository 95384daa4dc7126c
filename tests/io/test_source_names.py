import pytest

from facedetect.io.source_names import get_display_name


@pytest.mark.parametrize(
    "source, expected",
    [
        ("rtsp://admin:secret@camera.invalid:554/live", "rtsp://camera.invalid:554"),
        ("rtsp://admin:se@cret@[::1]:554/live", "rtsp://[::1]:554"),
        ("http://camera.invalid/video?user=admin&pwd=secret", "http://camera.invalid"),
        ("http://camera.invalid?password=secret", "http://camera.invalid"),
        ("rtsp://camera.invalid/user=admin_password=secret_channel=1", "rtsp://camera.invalid"),
        ("rtmp://camera.invalid/live/secret", "rtmp://camera.invalid"),
        ("rtsp://admin:se/cret@camera.invalid/live", "rtsp://..."),
        ("rtsp://admin:123?secret@camera.invalid/live", "rtsp://..."),
        ("rtsp://admin:a@secret#b@camera.invalid/live", "rtsp://..."),
        ("http://camera.invalid/video?password=a@secret", "http://..."),
        ("http://camera.invalid&password=secret", "http://..."),
        ("rtsp://admin:secret", "rtsp://..."),
        ("clips/take@2x.mp4", "clips/take@2x.mp4"),
        ("12:30 year=2020.mp4", "12:30 year=2020.mp4"),
    ],
)
def test_a_url_is_reduced_to_its_scheme_and_host(source, expected):
    assert get_display_name(source) == expected


@pytest.mark.parametrize(
    "source",
    [
        "admin:secret@camera.invalid/live",
        "rtsp:/admin:secret@camera.invalid/live",
        " rtsp://camera.invalid/secret",
        "camera.invalid/video?p=secret",
        "camera.invalid/user=admin_password=secret_channel=1",
    ],
)
def test_a_mistyped_url_is_not_shown(source):
    assert "secret" not in get_display_name(source)


def test_an_existing_file_is_always_named(tmp_path):
    (path := tmp_path / "key=1.mp4").touch()
    assert get_display_name(str(path)) == str(path)
