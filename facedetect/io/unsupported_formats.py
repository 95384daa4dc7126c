"""File types that can show a face but are not read as images, so that they can be reported."""

import os
import re
from typing import NamedTuple

lazy from PIL import UnidentifiedImageError

HEADER_BYTES = 4096  # of a file's start, for matching signatures

CAMERA_RAW = "camera raw"
VIDEO = "video"


class _UnsupportedFormat(NamedTuple):
    suffixes: str  # separated by spaces
    signature: bytes  # a regular expression for the file's first HEADER_BYTES


_UNSUPPORTED_FORMATS = frozendict(
    {
        # Most raw formats have TIFF's signature, and are recognized by `tiff_decoder`.
        CAMERA_RAW: _UnsupportedFormat(
            ".3fr .arw .cr2 .cr3 .crw .dcr .dng .erf .fff .gpr .iiq .kdc .mef .mos .mrw .nef .nrw"
            " .orf .pef .raf .rw2 .rwl .sr2 .srf .srw .x3f",
            rb"II\*\0....CR\x02|....ftypcrx |II\x1a\0\0\0HEAPCCDR|FUJIFILMCCD-RAW|IIR[OS]\x08"
            rb"|MMOR\0|IIU\0|\0MRM|FOVb",
        ),
        "JPEG XL": _UnsupportedFormat(".jxl", rb"\xff\x0a|\0\0\0\x0cJXL "),
        "JPEG XR": _UnsupportedFormat(".jxr .wdp", rb"II\xbc\x01"),
        "PDF": _UnsupportedFormat(".pdf", rb"%PDF-"),
        "PostScript": _UnsupportedFormat(".eps .ps", rb"%!PS|\xc5\xd0\xd3\xc6"),
        "Photoshop": _UnsupportedFormat(".psd .psb", rb"8BPS\0"),
        "GIMP": _UnsupportedFormat(".xcf", rb"gimp xcf "),
        "OpenEXR": _UnsupportedFormat(".exr", rb"v/1\x01"),
        "DICOM": _UnsupportedFormat(".dcm", rb".{128}DICM"),
        "SVG": _UnsupportedFormat(".svg .svgz", rb"<svg\s"),
        # MP4 and QuickTime, Matroska, AVI, Flash, ASF, Theora, and MPEG streams.
        VIDEO: _UnsupportedFormat(
            ".3gp .avi .flv .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mxf .ogv .webm .wmv",
            rb"....ftyp(iso|mp4|qt|M4V|3g|avc|XAVC|MSNV|dash)|\0...(moov|mdat|wide)|\x1aE\xdf\xa3"
            rb"|RIFF....AVI |FLV\x01|0&\xb2u|OggS.*(\x80theora|OVP80)"
            rb"|\0\0\0?\x01[\xb3\xba\x09\x27\x40\x46\x67\x06]|(G.{187}){4}|(....G.{187}){4}",
        ),
    }
)


def identify_by_suffix(path: str) -> str | None:
    """Return the unsupported file type that the suffix of `path` denotes, such as "PDF"."""
    suffix = os.path.splitext(path)[1].lower()
    for kind, file_format in _UNSUPPORTED_FORMATS.items():
        if suffix in file_format.suffixes.split():
            return kind
    return None


def identify_by_signature(header: bytes) -> str | None:
    """Return the unsupported file type that starts with `header`, such as "PDF"."""
    for kind, file_format in _UNSUPPORTED_FORMATS.items():
        if re.match(file_format.signature, header, re.DOTALL):
            return kind
    return None


def make_unsupported_error(kind: str) -> UnidentifiedImageError:
    """Return the error for reading a file of this type as an image."""
    if kind == VIDEO:
        return UnidentifiedImageError("is a video, not an image: use facedetect video")
    return UnidentifiedImageError(f"{kind} files are not supported; export it as JPEG, PNG or TIFF")
