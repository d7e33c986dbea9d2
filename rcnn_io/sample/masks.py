"""From every form of segmentation to run-length codes, and from those to `gt_masks`."""

from __future__ import annotations

import io
from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np
from pycocotools import mask as coco_mask

from rcnn_io import files, limits, validate
from rcnn_io._native import core
from rcnn_io.errors import ConfigError, DataError
from rcnn_io.roidb import parsed
from rcnn_io.sample.warp import IDENTITY, Warp, compose, invert
from rcnn_io.types import Array, PathLike, Record, Size

Codes = list[bytes]
"""One object: the union of compressed RLEs of the stored, unmirrored image."""

_GIVE_ONE = "Give it a polygon or an RLE, or train without masks=."


def check_present(record: Record, classes: list[int]) -> None:
    """What can be known about a record's masks without parsing them."""
    if any(classes) and record.get("cache_seg_inst") is None:
        for box, entry in _per_object(record.get("segmentation"), classes, "segmentation"):
            if entry is None or len(entry) == 0:
                raise DataError(f"box {box} has no segmentation. {_GIVE_ONE}")


def codes_of(record: Record, classes: list[int], size: Size, flipped: bool) -> list[Codes]:
    """For each ground-truth box. `classes` has a row for every box, proposals included."""
    pngs: dict[Any, Array] = {}
    sources = sources_of(record, classes, size, flipped)
    return [codes_for(box, entry, size, pngs) for box, entry in sources]


def sources_of(
    record: Record, classes: list[int], size: Size, flipped: bool
) -> list[tuple[int, Any]]:
    """Each ground-truth box's row and segmentation."""
    if not any(classes):
        return []
    if record.get("cache_seg_inst") is None:
        return _per_object(record.get("segmentation"), classes, "segmentation")
    planes = _read_hkl(record["cache_seg_inst"])
    _check_size(files.name_of(record["cache_seg_inst"]), planes.shape[1:], size)
    step = -1 if record.get("cache_seg_flipped", flipped) else 1
    return [
        (box, {"size": size, "counts": encode(plane[:, ::step])[0]})
        for box, plane in _per_object(planes, classes, "cache_seg_inst")
    ]


def codes_for(box: int, entry: Any, size: Size, pngs: dict[Any, Array]) -> Codes:
    """`pngs` keeps the instance PNGs that the record's other boxes have read."""
    try:
        return _codes(parsed(entry), size, pngs)
    except DataError as error:
        raise DataError(f"box {box}: {error}") from error
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise DataError(
            f"box {box}: its segmentation is neither polygons nor an RLE ({error}). {_GIVE_ONE}"
        ) from error


def encode(plane: Array) -> Codes:
    return [coco_mask.encode(np.asfortranarray(plane != 0).view(np.uint8))["counts"]]


def to_plane(codes: Codes, size: Size) -> Array:
    plane = np.empty(size, np.float32)
    run([core.DrawMask(codes, size, IDENTITY, IDENTITY, plane, size)])
    return plane.astype(np.uint8)


def run(jobs: list[core.Job]) -> None:
    """`core.run`, whose only complaint about data is a damaged RLE."""
    try:
        core.run(jobs)
    except ValueError as error:
        raise DataError(f"a mask is wrong: {error}. Encode it again.") from error


def mask_jobs(
    codes: list[Codes], boxes: Array, warp: Warp, form: str, out: Array
) -> list[core.Job]:
    """Draws object g in `out[g]`, and clears the planes after the last object."""
    jobs: list[core.Job] = [core.Fill(out[len(codes) :].reshape(-1), 0)]
    for code, (x1, y1, x2, y2, _), plane in zip(codes, boxes.tolist(), out):
        matrix, size = warp.matrix, warp.size
        if form == "box":
            size = plane.shape
            across, down = size[1] / (x2 - x1 + 1), size[0] / (y2 - y1 + 1)
            matrix = compose((across, 0, -x1 * across, 0, down, -y1 * down), matrix)
        jobs.append(core.DrawMask(code, warp.source, matrix, invert(matrix), plane, size))
    return jobs


def get_gt_masks(path: PathLike, size: Size) -> Array:
    """(G, height, width) float32: the masks in one of FCIS's .hkl files, resized to `size`."""
    height, width = validate.size("size", size)
    planes = _read_hkl(path)
    masks = np.empty((len(planes), height, width), np.float32)
    for plane, out in zip(planes, masks):
        out[:] = cv2.resize((plane != 0).astype(np.float32), (width, height))
    return masks


def _per_object(entries: Any, classes: list[int], key: str) -> list[tuple[int, Any]]:
    objects = [box for box, label in enumerate(classes) if label]
    if entries is None:
        return [(box, None) for box in objects]
    if len(entries) == len(classes):
        return [(box, entries[box]) for box in objects]
    if len(entries) == len(objects):
        return list(zip(objects, entries))
    raise DataError(f"{key} holds {len(entries)} masks for {len(objects)} boxes. Give one per box.")


def _codes(entry: Any, size: Size, pngs: dict[Any, Array]) -> Codes:
    if entry is None or len(entry) == 0:
        raise DataError(f"it has no segmentation. {_GIVE_ONE}")
    if not isinstance(entry, Mapping):
        return _polygon_codes(entry, size)
    if "png" in entry:
        return _png_codes(entry["png"], entry["value"], size, pngs)
    _check_size("its RLE", tuple(entry["size"]), size)
    counts = entry["counts"]
    if isinstance(counts, (str, bytes)):
        return [counts.encode() if isinstance(counts, str) else counts]
    if min(counts) < 0 or sum(counts) != size[0] * size[1]:
        raise DataError("its RLE counts do not add up to its size. Encode it again.")
    return [coco_mask.frPyObjects({"counts": counts, "size": size}, *size)["counts"]]


def _polygon_codes(entry: Any, size: Size) -> Codes:
    # pycocotools would take four numbers for a box.
    polygons = [polygon for polygon in entry if len(polygon) > 4]
    if not polygons:
        raise DataError(f"its polygon has two points or fewer, so it has no area. {_GIVE_ONE}")
    for polygon in polygons:
        if len(polygon) % 2:
            raise DataError("a polygon is not a flat list of x, y pairs. Correct it.")
        # Twice the sum bounds the outline, and is quicker to take.
        if not 2 * sum(map(abs, polygon)) < limits.POLYGON_OUTLINE and not _is_short(polygon):
            raise DataError(
                f"a polygon is not finite, or longer than {limits.POLYGON_OUTLINE:,} pixels. "
                "Correct its points."
            )
    return [rle["counts"] for rle in coco_mask.frPyObjects(polygons, *size)]


def _is_short(polygon: Any) -> bool:
    points = np.asarray(polygon, np.float64)
    return bool(
        np.abs(points).max() + np.abs(points[2:] - points[:-2]).sum() < limits.POLYGON_OUTLINE
    )


def _png_codes(source: Any, value: int, size: Size, pngs: dict[Any, Array]) -> Codes:
    name = files.name_of(source)
    if name not in pngs:
        with files.open_image(files.read_bytes(source), name) as image:
            pngs[name] = np.asarray(image.convert("RGB") if len(image.getbands()) > 1 else image)
    _check_size(name, pngs[name].shape[:2], size)
    if pngs[name].ndim == 2:
        plane = pngs[name] == value
    else:  # VOC's colour map deals a number's bits out to the channels, from the top bit down
        colour = [sum((value >> 3 * n + c & 1) << 7 - n for n in range(8)) for c in range(3)]
        plane = (pngs[name] == colour).all(2)
    if not plane.any():
        raise DataError(f"{name} has no pixel of object {value}. Number objects as the XML does.")
    return encode(plane)


def _check_size(what: str, found: tuple[int, ...], size: Size) -> None:
    if found != size:
        raise DataError(
            f"{what} has the height and width {found}, but the image has {size}. "
            "Make the mask again from this image."
        )


def _read_hkl(source: Any) -> Array:
    name = files.name_of(source)
    try:
        import h5py
    except ImportError as error:
        raise ConfigError(f"Reading {name} needs h5py. Install the extra rcnn-io[hkl].") from error
    try:
        with h5py.File(io.BytesIO(files.read_bytes(source))) as file:
            array = file["data_0" if "data_0" in file else "data"]  # by hickle's version
            if array.ndim != 3 or array.nbytes > limits.TENSOR_ELEMENTS:
                raise OSError(f"its array has the shape {array.shape}")
            return np.asarray(array)
    except (OSError, KeyError, AttributeError) as error:
        raise DataError(
            f"{name} is not one of FCIS's (G, H, W) mask files: {error}. Write it again."
        ) from error
