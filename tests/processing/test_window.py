"""The real preview window, on a virtual display, with key presses from xdotool."""

import ctypes
import select
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageGrab

from facedetect import Detector, TrackedFace
from facedetect.processing.window import _mirror_face
from tests.helpers.clips import make_scene, measure_detail, read_clip, write_clip
from tests.helpers.processes import make_environment, wait_until

BOX_COLOR = 0x40, 0xFF, 0x60
LANDMARK_COLOR = 0xFF, 0xE0, 0x20
DISPLAYED_CENTER = 480, 240  # of the face in `clip`, mirrored and enlarged to 640x480


@pytest.fixture(scope="module")
def display():
    if not (shutil.which("Xvfb") and shutil.which("xdotool")):
        pytest.skip("needs Xvfb and xdotool")
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "1400x1000x24", "-noreset"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        yield f":{int(server.stdout.readline())}"
        server.terminate()


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """One minute of a face at (80, 120)."""
    path = tmp_path_factory.mktemp("clips") / "face.mkv"
    return write_clip(path, [make_scene((80, 120))] * 600, rate=10)


class WebcamProcess:
    """`facedetect webcam` in a subprocess. Entering the context waits for its window."""

    def __init__(self, display, working_directory, *arguments):
        self.display = display
        self.environment = make_environment(DISPLAY=display)
        self.process = subprocess.Popen(
            [sys.executable, "-m", "facedetect", "webcam", "--json", *arguments],
            env=self.environment,
            cwd=working_directory,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )

    def __enter__(self):
        if not select.select([self.process.stdout], [], [], 90)[0]:
            self.process.kill()  # a window that hangs must not hang the tests
        assert self.process.stdout.readline(), self.process.stderr.read()
        search = "search", "--onlyvisible", "--name", "^facedetect$"
        self.window_id = wait_until(lambda: self.run_xdotool(*search)).split()[0]
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()

    def run_xdotool(self, *arguments):
        command = ["xdotool", *arguments]
        return subprocess.run(command, env=self.environment, capture_output=True, text=True).stdout

    def press_key(self, key):
        self.run_xdotool("windowfocus", "--sync", self.window_id, "key", key)

    def take_screenshot(self):
        lines = self.run_xdotool("getwindowgeometry", "--shell", self.window_id).split()
        geometry = dict(line.split("=") for line in lines)
        x, y = int(geometry["X"]), int(geometry["Y"])
        return np.array(ImageGrab.grab((x, y, x + 640, y + 480), xdisplay=self.display))

    def wait_for_screenshot(self, predicate):
        """Return the first screenshot for which `predicate` is true."""
        return wait_until(lambda: list(filter(predicate, [self.take_screenshot()])))[0]

    def close_window(self):
        """Send WM_DELETE_WINDOW, as a window manager's close button does."""
        x11, long = ctypes.CDLL("libX11.so.6"), ctypes.c_long
        x11.XOpenDisplay.restype = ctypes.c_void_p
        connection = ctypes.c_void_p(x11.XOpenDisplay(self.display.encode()))
        message_type = x11.XInternAtom(connection, b"WM_PROTOCOLS", 0)
        protocol = x11.XInternAtom(connection, b"WM_DELETE_WINDOW", 0)
        window_id = int(self.window_id)
        client_message = (long * 24)(33, 0, 0, 0, window_id, message_type, 32, protocol)
        x11.XSendEvent(connection, long(window_id), 0, long(0), client_message)
        x11.XCloseDisplay(connection)

    def wait_for_exit(self):
        """Return the exit status and standard error."""
        _, stderr = self.process.communicate(timeout=60)
        return self.process.returncode, stderr


def find_columns(rgb, color):
    return np.nonzero((rgb == color).all(axis=2))[1]


def has_box(rgb):
    return find_columns(rgb, BOX_COLOR).size > 0


def is_blurred(rgb, original):
    return measure_detail(rgb, DISPLAYED_CENTER) < 0.3 * measure_detail(original, DISPLAYED_CENTER)


def test_the_box_landmarks_and_pose_are_mirrored():
    landmarks = (90, 80), (110, 76), (101, 90), (95, 104), (111, 100)
    face = TrackedFace(80, 60, 40, 56, 0.9, angle=20, landmarks=landmarks, yaw=30, id=1)
    mirrored = _mirror_face(face, 2, 640)
    assert (mirrored.x, mirrored.y, mirrored.w, mirrored.h) == (400, 120, 80, 112)
    assert mirrored.landmarks == ((420, 152), (460, 160), (438, 180), (418, 200), (450, 208))
    assert (mirrored.angle, mirrored.yaw) == (-20, -30)


def test_keys_toggle_the_heat_map_and_blur_and_save_snapshots(display, clip, tmp_path):
    background = np.s_[100:400, :200]
    with WebcamProcess(display, tmp_path, clip) as webcam:
        webcam.wait_for_screenshot(has_box)
        plain = webcam.take_screenshot()
        assert find_columns(plain, BOX_COLOR).mean() == pytest.approx(480, abs=15)
        assert find_columns(plain, LANDMARK_COLOR).mean() == pytest.approx(480, abs=15)

        webcam.press_key("v")
        webcam.wait_for_screenshot(
            lambda rgb: rgb[background].mean() < 0.7 * plain[background].mean()
        )
        webcam.press_key("v")
        webcam.wait_for_screenshot(lambda rgb: (rgb[background] == plain[background]).all())
        webcam.press_key("b")
        webcam.wait_for_screenshot(lambda rgb: not has_box(rgb))
        assert is_blurred(webcam.take_screenshot(), plain)

        webcam.press_key("s")
        wait_until(lambda: list(tmp_path.glob("facedetect-*.png")))
        webcam.press_key("b")
        webcam.wait_for_screenshot(has_box)
        webcam.press_key("s")
        wait_until(lambda: len(list(tmp_path.glob("facedetect-*.png"))) == 2)
        webcam.press_key("q")
        status, stderr = webcam.wait_for_exit()
    names = sorted(path.name for path in tmp_path.iterdir())
    assert (status, stderr) == (0, "".join(f"facedetect: saved {name}\n" for name in names))
    blurred, annotated = (np.array(Image.open(tmp_path / name)) for name in names)
    assert is_blurred(blurred, annotated)


@pytest.mark.parametrize("method", ["Escape", "close button", "Ctrl-C"])
def test_every_way_of_quitting_saves_the_recording(display, clip, tmp_path, method):
    (tmp_path / "out.mp4").write_text("old")
    with WebcamProcess(display, tmp_path, clip, "-o", "out.mp4", "--overwrite") as webcam:
        if method == "Escape":
            webcam.press_key(method)
        elif method == "close button":
            webcam.close_window()
        else:
            webcam.process.send_signal(signal.SIGINT)
        assert webcam.wait_for_exit() == (130 if method == "Ctrl-C" else 0, "")
    images, times = read_clip(tmp_path / "out.mp4")
    assert times[-1] < 50
    is_green = images[0][..., 1] > images[0][..., 0] + 40.0
    assert np.nonzero(is_green)[1].max() < 160  # the recording is not mirrored


def test_a_real_clip_shows_a_box_on_the_mirrored_face(display, shared_data, tmp_path):
    with WebcamProcess(display, tmp_path, shared_data / "video" / "book.mkv") as webcam:
        screenshot = webcam.wait_for_screenshot(has_box)
        assert webcam.wait_for_exit() == (0, "")  # at the end of the clip
    face = Detector().detect(screenshot)[0]
    center_x = face.x + face.w / 2
    assert np.median(find_columns(screenshot, BOX_COLOR)) == pytest.approx(center_x, abs=face.w / 2)
    assert center_x > 320
