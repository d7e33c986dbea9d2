"""Average precision by the rules of the VOC devkit."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from rcnn_io.boxes import bbox_overlaps
from rcnn_io.errors import DataError
from rcnn_io.reports.truth import Detection, Truth
from rcnn_io.types import Array

_OVERLAP = 0.5


def scores(truth: Truth, detections: Sequence[Detection], eleven_points: bool) -> dict[str, Any]:
    columns = truth.columns
    boxes: dict[tuple[int, int], list[tuple[Array, bool]]] = defaultdict(list)
    for row, label, box in zip(columns.owners().tolist(), columns.classes.tolist(), columns.boxes):
        boxes[row, label].append((box, False))
    for row in range(len(columns)):
        for _, label, box in truth.ignored(row):
            boxes[row, label].append((box, True))

    hits: dict[int, list[bool]] = defaultdict(list)
    taken = set()
    for found in sorted(detections, key=lambda each: -each.score):
        if found.bbox is None:
            raise DataError("VOC's scores need a bbox in every result")
        x, y, width, height = found.bbox
        own = boxes.get((found.row, found.label), [])
        overlaps = bbox_overlaps([[x, y, x + width - 1, y + height - 1]], [box for box, _ in own])[
            0
        ]
        if overlaps.max(initial=0) < _OVERLAP:
            hits[found.label].append(False)
            continue
        best = int(overlaps.argmax())
        _, is_difficult = own[best]
        if not is_difficult:
            hits[found.label].append((found.row, found.label, best) not in taken)
            taken.add((found.row, found.label, best))

    counts = np.bincount(columns.classes, minlength=len(truth.names) + 1)
    per_class = {
        name: _average_precision(hits[label], counts[label], eleven_points)
        if counts[label]
        else None
        for label, name in truth.names.items()
    }
    mean = np.mean([value for value in per_class.values() if value is not None])
    return {"AP50": float(mean), "per_class": per_class}


def _average_precision(hits: list[bool], objects: int, eleven_points: bool) -> float:
    found = np.cumsum(hits)
    precision = found / np.arange(1, len(hits) + 1)
    if eleven_points:
        reached = [10 * found >= tenths * objects for tenths in range(11)]
        return float(np.mean([precision[where].max(initial=0) for where in reached]))
    best_from_here = np.maximum.accumulate(precision[::-1])[::-1]
    return float(best_from_here[np.array(hits, bool)].sum() / objects)
