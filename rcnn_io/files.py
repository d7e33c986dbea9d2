"""Reading files within the limits, with errors that name them."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from PIL import Image, UnidentifiedImageError

from rcnn_io import limits
from rcnn_io._native import core
from rcnn_io.errors import DataError
from rcnn_io.types import Size

_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM", "JPEG2000")
_ORIENTATION_TAG = 0x0112
_SMALL_FILE = 2**24  # the native read holds a file twice for a moment


def is_path(source: object) -> bool:
    return isinstance(source, (str, bytes, os.PathLike))


def name_of(source: Any) -> str:
    if is_path(source):
        return os.fsdecode(source)
    return str(getattr(source, "name", type(source).__name__))


def read_bytes(source: Any, limit: int = limits.IMAGE_BYTES) -> bytes:
    """The content of a path, or of any object with `read_bytes()`."""
    try:
        if not is_path(source):
            return bytes(source.read_bytes())
        if (data := core.read_file(os.fsencode(source), min(limit, _SMALL_FILE))) is not None:
            return data
        with open(source, "rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            if size > limit:
                raise DataError(
                    f"{name_of(source)} has {size:,} bytes, over the limit of {limit:,}. "
                    "Check that it is the right file, or split it."
                )
            return file.read()
    except OSError as error:
        raise unreadable(source, error) from error


def unreadable(source: Any, error: Exception) -> DataError:
    return DataError(
        f"{name_of(source)} cannot be read: {getattr(error, 'strerror', None) or error}. "
        "Correct the path, or restore the file."
    )


def undecodable(name: str, cause: object) -> DataError:
    return DataError(f"{name} cannot be decoded: {cause}. Replace the file, or remove its record.")


def check_pixels(name: str, height: int, width: int) -> None:
    if height * width > limits.IMAGE_PIXELS:
        raise DataError(
            f"{name} is {width}×{height}, over the limit of {limits.IMAGE_PIXELS:,} pixels. "
            "Cut it into tiles, or scale it down."
        )


@contextmanager
def open_image(data: bytes, name: str) -> Iterator[Image.Image]:
    """The image with only its header read. Decoding errors in the block become DataErrors."""
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            check_pixels(name, image.height, image.width)
            yield image
    except DataError:
        raise
    except UnidentifiedImageError as error:
        cause = "it is not in a known image format" if data else "it is empty"
        raise undecodable(name, cause) from error
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise undecodable(name, str(error).rstrip(".")) from error


def size_and_orientation(data: bytes, name: str) -> tuple[Size, int]:
    """The stored size and the EXIF orientation, 1 to 8."""
    with open_image(data, name) as image:
        # A TIFF's orientation is part of the format, and Pillow applies it while decoding.
        turn = 1 if image.format == "TIFF" else image.getexif().get(_ORIENTATION_TAG, 1)
        return (image.height, image.width), turn if turn in range(1, 9) else 1
