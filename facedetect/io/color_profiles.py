"""Color spaces: ICC profiles for ITU-T H.273 codes, conversion to sRGB, and HDR tone mapping."""

import io
import struct
from functools import cache

import numpy as np
from PIL import Image
lazy from PIL import ImageCms, ImageFilter

# By H.273 color primaries code: a name, and the XYZ of red, green and blue, adapted to D50.
WIDE_GAMUTS = {
    12: ("Display P3", (0.5151, 0.2412, -0.0011, 0.2920, 0.6922, 0.0419, 0.1571, 0.0666, 0.7841)),
    9: ("BT.2020", (0.6735, 0.2790, -0.0019, 0.1657, 0.6753, 0.0300, 0.1250, 0.0456, 0.7969)),
}
_SRGB_PRIMARIES = (0.4361, 0.2225, 0.0139, 0.3851, 0.7169, 0.0971, 0.1431, 0.0606, 0.7141)

# H.273 transfer characteristics codes.
_PQ = 16
_HLG = 18

_REFERENCE_WHITE_NITS = 203  # ITU-R BT.2408
_TONE_MAP_KNEE = 0.7  # fraction of reference white above which highlights are compressed
_LOOKUP_TABLE_SIZE = 52  # entries per axis: one for every fifth 8-bit level


def make_icc_profile(primaries_code: int) -> bytes:
    """Return an ICC version 4 display profile for one of WIDE_GAMUTS, with sRGB's curve."""
    name, primaries = WIDE_GAMUTS[primaries_code]
    d50 = _pack_fixed_point(0.9642, 1, 0.8249)
    bradford_d65_to_d50 = _pack_fixed_point(
        1.0479, 0.0229, -0.0502, 0.0296, 0.9905, -0.0171, -0.0092, 0.0151, 0.7519
    )
    curve = b"\0\3\0\0" + _pack_fixed_point(2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045)
    tags = [
        (b"desc", b"mluc", _pack_text(name)),
        (b"cprt", b"mluc", _pack_text("CC0")),
        (b"wtpt", b"XYZ ", d50),
        (b"chad", b"sf32", bradford_d65_to_d50),
    ]
    for start, channel in (0, b"r"), (3, b"g"), (6, b"b"):
        tags.append((channel + b"XYZ", b"XYZ ", _pack_fixed_point(*primaries[start : start + 3])))
        tags.append((channel + b"TRC", b"para", curve))
    table = struct.pack(">I", len(tags))
    body = b""
    body_offset = 132 + 12 * len(tags)
    for signature, data_type, data in tags:
        table += struct.pack(">4s2I", signature, body_offset + len(body), 8 + len(data))
        body += data_type + bytes(4) + data + bytes(-len(data) % 4)
    header_fields = body_offset + len(body), 4, b"mntrRGB XYZ ", 2025, 1, 1, b"acsp", d50
    return struct.pack(">I4xB3x12s3H6x4s28x12s48x", *header_fields) + table + body


def convert_to_srgb(image: Image.Image, icc_profile: bytes | None) -> Image.Image:
    """Return an RGB or RGBA copy with the same appearance that needs no profile."""
    color = image.convert(image.mode.removesuffix("A"))
    try:
        source_profile = io.BytesIO(icc_profile or b"")
        srgb_profile = ImageCms.createProfile("sRGB")
        color = (
            ImageCms.profileToProfile(color, source_profile, srgb_profile, outputMode="RGB")
            or color
        )
    except ImageCms.PyCMSError:  # viewers also ignore a missing or mismatched profile
        color = color.convert("RGB")
    if image.mode.endswith("A"):
        color.putalpha(image.getchannel("A"))
    color.info = {}
    return color


def tone_map_hdr(image: Image.Image, format_name: str | None) -> Image.Image:
    """Convert an 8-bit image that is tagged as PQ or HLG to sRGB; return any other unchanged."""
    codes = image.info.get("nclx_profile") or {}
    if codes.get("transfer_characteristics") not in (_PQ, _HLG):
        return image
    if image.info.get("icc_profile") and format_name != "PNG":
        return image  # only in a PNG do the codes take precedence over a profile
    table = _make_tone_map_table(codes["transfer_characteristics"], codes["color_primaries"])
    mapped = image.convert("RGBA" if image.mode.endswith("A") else "RGB").filter(table)
    for key in "nclx_profile", "icc_profile", "gamma", "chromaticity":
        mapped.info.pop(key, None)
    return mapped


@cache
def _make_tone_map_table(transfer_code: int, primaries_code: int) -> ImageFilter.Color3DLUT:
    levels = np.linspace(0, 1, _LOOKUP_TABLE_SIZE)
    blue, green, red = np.meshgrid(levels, levels, levels, indexing="ij")
    signal = np.stack([red, green, blue], axis=-1).reshape(-1, 3)
    nits = _decode_pq(signal) if transfer_code == _PQ else _decode_hlg(signal)
    linear = nits / _REFERENCE_WHITE_NITS
    if primaries_code in WIDE_GAMUTS:
        xyz = linear @ np.reshape(WIDE_GAMUTS[primaries_code][1], (3, 3))
        linear = (xyz @ np.linalg.inv(np.reshape(_SRGB_PRIMARIES, (3, 3)))).clip(min=0)
    # Reinhard's curve above the knee, for each channel, so that highlights fade to white.
    excess = (linear - _TONE_MAP_KNEE).clip(min=0)
    linear = linear.clip(max=_TONE_MAP_KNEE) + excess / (1 + excess / (1 - _TONE_MAP_KNEE))
    srgb = np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    return ImageFilter.Color3DLUT(_LOOKUP_TABLE_SIZE, srgb.astype(np.float32))


def _decode_pq(signal: np.ndarray) -> np.ndarray:
    """Return the luminance in nits of PQ signals from 0 to 1 (ITU-R BT.2100)."""
    power = signal ** (1 / 78.84375)
    ratio = (power - 0.8359375).clip(min=0) / (18.8515625 - 18.6875 * power)
    return 10_000 * ratio ** (1 / 0.1593017578125)


def _decode_hlg(signal: np.ndarray) -> np.ndarray:
    """Return the luminance in nits of (n, 3) HLG signals on a 1000-nit display (ITU-R BT.2100)."""
    highlights = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    scene = np.where(signal <= 0.5, signal**2 / 3, highlights)
    scene_luminance = scene @ [0.2627, 0.6780, 0.0593]
    return 1000 * scene * scene_luminance[:, None] ** 0.2


def _pack_fixed_point(*numbers: float) -> bytes:
    return b"".join(struct.pack(">i", round(number * 65536)) for number in numbers)


def _pack_text(text: str) -> bytes:
    return struct.pack(">2I4s2I", 1, 12, b"enUS", 2 * len(text), 28) + text.encode("utf-16be")
