"""A fake camera, and network cameras on the loopback interface."""

import io
import re
import socket
import struct
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import StreamRequestHandler, TCPServer
from types import SimpleNamespace

from PIL import Image

from facedetect.io import camera

_STREAM_FRAME_COUNT = 40


def install_fake_camera(monkeypatch, frames, *, is_opened=True, on_exhausted=lambda: None):
    """Replace OpenCV's capture with one that returns these RGB frames, and return it.

    Later reads call `on_exhausted` and fail.
    """
    remaining_frames = iter(frames)

    def read_frame():
        time.sleep(0.02)
        if (rgb := next(remaining_frames, None)) is None:
            on_exhausted()
            return False, None
        return True, rgb[..., ::-1].copy()

    def open_capture(_device):
        capture.opening_thread = threading.current_thread()
        return capture

    released = threading.Event()
    capture = SimpleNamespace(
        isOpened=lambda: is_opened, read=read_frame, release=released.set, released=released
    )
    monkeypatch.setattr(camera, "load_opencv", lambda _: SimpleNamespace(VideoCapture=open_capture))
    return capture


@contextmanager
def serve_mjpeg(rgb):
    """Serve `rgb` as an MJPEG stream, and yield the server's "host:port".

    /live ends normally, /stall stops sending, /silent never responds, and other paths are 404.
    """
    jpeg = io.BytesIO()
    Image.fromarray(rgb).save(jpeg, "JPEG")
    part = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n"
    part %= jpeg.tell(), jpeg.getvalue()
    shutting_down = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.partition("?")[0]
            if path not in ("/live", "/stall", "/silent"):
                return self.send_error(404, f"no such path {self.path}")
            if path != "/silent":
                self.send_response(200)
                self.send_header("Content-Type", "multipart/x-mixed-replace;boundary=frame")
                self.send_header("Transfer-Encoding", "chunked")
                self.end_headers()
                with suppress(OSError):
                    for _ in range(_STREAM_FRAME_COUNT):
                        self.wfile.write(b"%x\r\n%s\r\n" % (len(part), part))
                        time.sleep(0.02)
            if path == "/live":
                return self.wfile.write(b"0\r\n\r\n")
            return shutting_down.wait()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            shutting_down.set()
            server.shutdown()


@contextmanager
def serve_rtsp(h264_frame, *, udp_only):
    """Serve one raw H.264 frame repeatedly over RTSP, and yield the URL.

    Unless `udp_only`, the server acts as if behind NAT: it accepts UDP, but no datagram arrives.
    """
    nal_units = re.split(b"\0?\0\0\1", h264_frame)[1:]
    description = "v=0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:0\r\n"

    class Handler(StreamRequestHandler):
        def handle(self):
            while request := self.read_request():
                method = request.split()[0]
                headers = dict(re.findall(r"(\S+): (.*)\r", request))
                transport = headers.get("Transport", "")
                is_refused = udp_only and "TCP" in transport
                body = description if method == "DESCRIBE" else ""
                self.wfile.write(
                    f"RTSP/1.0 {'461 Unsupported Transport' if is_refused else '200 OK'}\r\n"
                    f"CSeq: {headers['CSeq']}\r\nSession: 1\r\nTransport: {transport}\r\n"
                    f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
                )
                if method == "SETUP":
                    self.port_match = re.search(r"client_port=(\d+)", transport)
                elif method == "PLAY":
                    with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as udp_socket:
                        self.send_frames(udp_socket)

        def read_request(self):
            return b"".join(iter(lambda: self.rfile.readline().lstrip(b"\r\n"), b"")).decode()

        def send_frames(self, udp_socket):
            for frame_index in range(_STREAM_FRAME_COUNT):
                for unit_index, unit in enumerate(nal_units):
                    marker_bit = 128 if unit is nal_units[-1] else 0
                    sequence_number = frame_index * len(nal_units) + unit_index
                    header = 128, marker_bit | 96, sequence_number, frame_index * 3600, 1
                    packet = struct.pack(">BBHII", *header) + unit
                    if not self.port_match:
                        self.wfile.write(struct.pack(">cBH", b"$", 0, len(packet)) + packet)
                    elif udp_only:
                        udp_socket.sendto(packet, ("127.0.0.1", int(self.port_match[1])))
                time.sleep(0.01)

    with TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield f"rtsp://127.0.0.1:{server.server_address[1]}/live"
        finally:
            server.shutdown()
