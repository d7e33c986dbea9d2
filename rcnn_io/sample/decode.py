"""From an image file's bytes to (height, width, 3) RGB."""

from __future__ import annotations

import numpy as np
import simplejpeg
from PIL import Image

from rcnn_io import files
from rcnn_io.errors import DataError
from rcnn_io.types import Array, Size

_DAMAGE = ("premature end", "bad huffman", "bad arithmetic", "instead of rst")
_SMALLEST_REDUCTION = 0.9  # a reduced image may be this much smaller than the output


def decode(
    data: bytes, name: str, size: Size, exif: str = "auto", scale: float = 1
) -> tuple[Array, int]:
    """The pixels of an image whose record says `size`, and the factor by which they are reduced.

    A JPEG that is only needed at a small `scale` is decoded at 1/2, 1/4 or 1/8 of its size.
    """
    if exif != "upright":  # the usual case, in which the header need not be read twice
        reduction = _reduction(size, scale)
        if (pixels := _decode_jpeg(data, name, size, reduction)) is not None:
            return pixels, reduction
    stored, turn = files.size_and_orientation(data, name)
    turn = orientation_for(name, stored, turn, size, exif)
    reduction = _reduction(stored, scale) if turn == 1 else 1
    if (pixels := _decode_jpeg(data, name, stored, reduction)) is not None:
        return _upright(pixels, turn), reduction
    with files.open_image(data, name) as image:
        return _upright(_to_rgb(image), turn), 1


def orientation_for(name: str, stored: Size, turn: int, size: Size, exif: str) -> int:
    """The EXIF orientation to apply, under the policy, so that the image has its record's size."""
    upright = stored[::-1] if turn > 4 else stored
    if exif != "upright" and stored == size:
        return 1
    if exif != "stored" and upright == size:
        return turn
    found = upright if exif == "upright" else stored
    fix = "Correct the record's height and width, and check that its boxes belong to this file."
    if size in (stored, upright):
        fix = f"Its EXIF tag turns it: use Config(exif='auto'), not {exif!r}."
    raise DataError(
        f"{name} is {found[1]}×{found[0]}, but its record says {size[1]}×{size[0]}. {fix}"
    )


def _reduction(size: Size, scale: float) -> int:
    if scale < 1 and min(size) >= 64:
        return next((n for n in (8, 4, 2) if n * scale * _SMALLEST_REDUCTION <= 1), 1)
    return 1


def _decode_jpeg(data: bytes, name: str, size: Size, reduction: int) -> Array | None:
    """None unless it is a JPEG of `size`, without the harmless oddities that Pillow reads past."""
    if not data.startswith(b"\xff\xd8"):
        return None
    shape = -(-size[0] // reduction), -(-size[1] // reduction), 3
    try:
        least = {}
        if reduction > 1:
            if simplejpeg.decode_jpeg_header(data)[:2] != size:
                return None
            least = {"min_height": shape[0], "min_width": shape[1]}
        # A larger image does not fit the buffer, and is refused before it is decoded.
        pixels: Array = simplejpeg.decode_jpeg(data, buffer=np.empty(shape, np.uint8), **least)
    except (ValueError, KeyError) as error:
        if any(sign in str(error).lower() for sign in _DAMAGE):
            raise files.undecodable(name, f"it is truncated or damaged ({error})") from error
        return None
    return pixels if pixels.shape == shape else None


def _to_rgb(image: Image.Image) -> Array:
    if image.mode[0] in "IF":  # deeper grey, which Pillow's own conversion would clip to white
        levels = np.nan_to_num(np.asarray(image, np.float32))
        grey = levels * 255 if image.mode == "F" and levels.max() <= 1 else levels
        # 10-, 12- and 14-bit sensors write 16-bit files, which would look black.
        spare_bits = max(int(grey.max()).bit_length() - 8, 0)
        image = Image.fromarray((grey / 2**spare_bits).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:  # the colours under transparent pixels are arbitrary
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.array(image.convert("RGB"))


def _upright(pixels: Array, turn: int) -> Array:
    if turn > 4:
        pixels = pixels.swapaxes(0, 1)
    rows, columns = (-1 if turn in mirrored else 1 for mirrored in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return np.ascontiguousarray(pixels[::rows, ::columns])
