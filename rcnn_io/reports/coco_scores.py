"""COCO's scores for boxes, masks and keypoints, through pycocotools."""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from rcnn_io import boxes as box_ops
from rcnn_io.config import Config
from rcnn_io.errors import DataError
from rcnn_io.fields.keypoints import Keypoints, has_keypoints
from rcnn_io.reports.truth import Detection, Truth
from rcnn_io.sample.segmentation import MaskParser, Outline, RecordMasks, is_missing
from rcnn_io.types import Array

Entry = dict[str, Any]
_BOX_SCORES = (
    "AP", "AP50", "AP75", "AP_small", "AP_medium", "AP_large",
    "AR1", "AR10", "AR100", "AR_small", "AR_medium", "AR_large",
)  # fmt: skip
_KEYPOINT_SCORES = (
    "AP", "AP50", "AP75", "AP_medium", "AP_large", "AR", "AR50", "AR75", "AR_medium", "AR_large",
)  # fmt: skip
_COCO_KEYPOINTS = 17


def scores(truth: Truth, detections: Sequence[Detection]) -> dict[str, dict[str, Any]]:
    kinds = {
        "bbox": [each for each in detections if each.bbox is not None],
        "segm": [each for each in detections if each.segmentation is not None],
        "keypoints": [each for each in detections if each.keypoints is not None],
    }
    wanted = [kind for kind, own in kinds.items() if own] or ["bbox"]
    return {kind: _score(truth, kinds[kind], kind) for kind in wanted}


def _score(truth: Truth, detections: Sequence[Detection], kind: str) -> dict[str, Any]:
    if kind == "keypoints" and not has_keypoints(truth.columns):
        raise DataError("The results have keypoints, and the roidb has none. Leave them out.")
    points = Keypoints(truth.columns, Config()) if kind == "keypoints" else None
    objects: list[Entry] = []
    for row in range(len(truth.columns)):
        try:
            objects += _objects(truth, row, kind, points)
        except DataError as error:
            raise DataError(f"{truth.columns.describe(row)} cannot be scored: {error}") from error
    found = [_detected(truth, each, kind, points) for each in detections]
    with redirect_stdout(io.StringIO()):  # pycocotools prints its progress and its table
        evaluation = COCOeval(_index(truth, objects), _index(truth, found), kind)
        if points and points.per_object != _COCO_KEYPOINTS:  # its spreads are of COCO's own joints
            evaluation.params.kpt_oks_sigmas = np.full(points.per_object, 1 / points.per_object)
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    names = _KEYPOINT_SCORES if points else _BOX_SCORES
    table: dict[str, Any] = {name: _known(value) for name, value in zip(names, evaluation.stats)}
    by_class = evaluation.eval["precision"][:, :, :, 0, -1].mean((0, 1))
    table["per_class"] = dict(zip(truth.names.values(), map(_known, by_class)))
    return table


def _known(value: float) -> float | None:
    return float(value) if value >= 0 else None


def _index(truth: Truth, entries: list[Entry]) -> COCO:
    columns = truth.columns
    index = COCO()
    index.dataset = {
        "images": [
            {"id": row, "height": height, "width": width}
            for row, (height, width) in enumerate(map(columns.size, range(len(columns))))
        ],
        "categories": [{"id": label} for label in truth.names],
        # From 1, because COCOeval takes an id of 0 for no match.
        "annotations": [{**entry, "id": number} for number, entry in enumerate(entries, 1)],
    }
    index.createIndex()
    return index


def _entry(row: int, label: int, box: Array, crowd: int) -> Entry:
    width, height = box_ops.sizes(box.astype(np.float64)).tolist()
    bbox = [float(box[0]), float(box[1]), width, height]
    return {
        "image_id": row,
        "category_id": label,
        "bbox": bbox,
        "area": width * height,
        "iscrowd": crowd,
    }


def _objects(truth: Truth, row: int, kind: str, points: Keypoints | None) -> Iterator[Entry]:
    columns = truth.columns
    record, span = columns.rest[row], columns.span(row)
    masks = RecordMasks(columns, row) if kind == "segm" else None
    keypoints = points.of_record(columns, row) if points else None
    boxes, labels = columns.boxes[span], columns.classes[span].tolist()
    areas = record.get("areas", ())
    for place in np.flatnonzero(labels).tolist():
        entry = _entry(row, labels[place], boxes[place], crowd=0)
        if masks:
            entry["segmentation"] = _rle(masks.outline(place))
            entry["area"] = float(coco_mask.area(entry["segmentation"]))
        if len(areas) == len(labels) and np.isfinite(areas[place]):
            entry["area"] = float(areas[place])
        if keypoints is not None:
            entry["keypoints"] = keypoints[place].ravel().tolist()
            entry["num_keypoints"] = int(np.count_nonzero(keypoints[place, :, 2]))
        yield entry
    outlines = record.get("ignore_segmentation")
    for place, label, box in truth.ignored(row):
        entry = _entry(row, label, box, crowd=1)
        if masks:
            x1, y1, x2, y2 = (box + (0, 0, 1, 1)).tolist()
            given = None if outlines is None else outlines[place]
            outline = [[x1, y1, x2, y1, x2, y2, x1, y2]] if is_missing(given) else given
            entry["segmentation"] = _rle(masks.parse(outline))
        if points:
            entry["keypoints"] = [0] * (3 * points.per_object)
            entry["num_keypoints"] = 0
        yield entry


def _detected(truth: Truth, found: Detection, kind: str, points: Keypoints | None) -> Entry:
    """Each kind has its own area, as `COCO.loadRes` gives it."""
    entry: Entry = {"image_id": found.row, "category_id": found.label, "score": found.score}
    if kind == "bbox" and found.bbox:
        return {**entry, "bbox": list(found.bbox), "area": found.bbox[2] * found.bbox[3]}
    if points:
        if len(found.keypoints or ()) != 3 * points.per_object:
            raise DataError(f"A result needs x, y and a score for {points.per_object} keypoints")
        across, down = np.ptp(np.reshape(found.keypoints or (), (-1, 3))[:, :2], axis=0)
        return {**entry, "keypoints": found.keypoints, "area": across * down}
    rle = _rle(MaskParser(truth.columns.size(found.row)).parse(found.segmentation))
    return {**entry, "segmentation": rle, "area": float(coco_mask.area(rle))}


def _rle(outline: Outline) -> Entry:
    merged: Entry = coco_mask.merge(
        [{"size": outline.size, "counts": code} for code in outline.codes]
    )
    return merged
