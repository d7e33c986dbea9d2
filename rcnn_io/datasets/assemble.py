"""What every reader ends with: numbering the classes, cleaning the boxes, making the Roidb."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rcnn_io import boxes as box_ops
from rcnn_io import files, limits
from rcnn_io.datasets.findings import Findings, Kind
from rcnn_io.errors import ConfigError, DataError
from rcnn_io.roidb import BACKGROUND, Columns, starts_of
from rcnn_io.types import Array, Size

_ROUNDING = 0.011  # COCO writes two decimals


class Objects(NamedTuple):
    """All objects of a data set, in any order. An image or class of −1 leaves one out."""

    images: Array
    boxes: Array
    classes: Array
    ignored: Array
    segmentations: Sequence[Any] | None
    describe: Callable[[int], str]


def is_background(name: str) -> bool:
    return name.strip("_ ").lower() in ("background", "bg")


def plain_name(name: object) -> str:
    """The same class, however an editor spaced or composed it."""
    return unicodedata.normalize("NFC", str(name).strip())


def class_list(classes: Sequence[str]) -> list[str]:
    """The `classes=` option, with the background first."""
    names = [plain_name(name) for name in classes]
    if isinstance(classes, str) or not names or len(set(names)) < len(names):
        raise ConfigError(f"classes must be a list of distinct names, not {classes!r}")
    return [BACKGROUND, *names[names[0].strip("_") == "background" :]]


def size_of(image: str, height: float, width: float, findings: Findings) -> Size | None:
    """The size as given or, where it is missing or zero, from the file."""
    try:
        if not (height >= 1 and width >= 1):
            return files.size_and_orientation(files.read_bytes(image), image)[0]
        if max(height, width) >= limits.COORDINATE:
            raise DataError(f"{width:g}×{height:g} is not an image's size")
        return round(height), round(width)
    except DataError as error:
        findings.add(Kind.NO_SIZE, image, str(error))
        return None


def assemble(
    records: list[dict[str, Any]], sizes: Sequence[Size], objects: Objects, findings: Findings
) -> Columns:
    """Adds `segmentation` and `ignore_boxes` to the `records` that have any."""
    heights, widths = np.array(sizes, np.int32).reshape(-1, 2).T.copy()
    kept, boxes = _clean(objects, np.stack([widths, heights], 1), findings)
    crowded = np.bincount(objects.images[kept], minlength=len(records)) > limits.BOXES_PER_IMAGE
    for row in np.flatnonzero(crowded):
        findings.add(Kind.TOO_MANY_BOXES, records[row]["image"])
    order = np.argsort(objects.images[kept], kind="stable")
    order = order[~crowded[objects.images[kept[order]]]]
    kept, boxes = kept[order], boxes[order]

    def starts(chosen: Array) -> Array:
        return starts_of(np.bincount(objects.images[kept[chosen]], minlength=len(records)))

    ignored = objects.ignored[kept]
    edges, ignore_boxes = starts(ignored), boxes[ignored]
    for row in np.flatnonzero(np.diff(edges)):
        records[row]["ignore_boxes"] = ignore_boxes[edges[row] : edges[row + 1]]
    edges, real = starts(~ignored), kept[~ignored]
    if objects.segmentations is not None:
        outlines = np.fromiter(objects.segmentations, object)[real]
        for record, start, end in zip(records, edges.tolist(), edges[1:].tolist()):
            record["segmentation"] = outlines[start:end].tolist()
    classes = objects.classes[real].astype(np.int32)
    flipped = np.zeros(len(records), bool)
    columns = Columns(list(records), heights, widths, flipped, edges, boxes[~ignored], classes)
    return columns.take(np.flatnonzero(~crowded)) if crowded.any() else columns


def _clean(objects: Objects, sizes: Array, findings: Findings) -> tuple[Array, Array]:
    """Which objects stay, and their boxes. A box comes in with a width of x2 − x1 + 1."""
    rows = np.flatnonzero((objects.images >= 0) & (objects.classes >= 0))
    boxes, sizes = objects.boxes[rows], sizes[objects.images[rows]]
    keep = np.ones(len(rows), bool)

    def note(kind: Kind, which: Array) -> Array:
        for index in np.flatnonzero(which & keep):
            corners = ", ".join(f"{value:g}" for value in boxes[index])
            findings.add(kind, objects.describe(rows[index]), f"x1, y1, x2, y2 = {corners}")
        return which

    with np.errstate(invalid="ignore"):
        narrowest = box_ops.sizes(boxes).min(1)
    keep &= ~note(Kind.BAD_BOX, ~((np.abs(boxes) < limits.COORDINATE).all(1) & (narrowest >= 0)))
    keep &= ~note(Kind.EMPTY_BOX, narrowest < 1e-9)
    keep &= ~note(Kind.OUTSIDE, ((boxes[:, :2] >= sizes) | (boxes[:, 2:] < -1)).any(1))
    note(
        Kind.CLIPPED, ((boxes[:, :2] < -_ROUNDING) | (boxes[:, 2:] > sizes - 1 + _ROUNDING)).any(1)
    )
    boxes, last = boxes[keep].astype(np.float32), sizes[keep] - 1
    boxes[:, :2] = boxes[:, :2].clip(0, last)
    boxes[:, 2:] = boxes[:, 2:].clip(boxes[:, :2], last)  # under a pixel wide becomes one pixel
    return rows[keep], boxes
