"""Scoring detections against a roidb, by COCO's rules or by the VOC devkit's."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any, Optional, Union

import msgspec
import numpy as np

from rcnn_io import validate
from rcnn_io.datasets import jsonfile
from rcnn_io.errors import DataError
from rcnn_io.reports import coco_scores, voc_scores
from rcnn_io.reports.truth import Detection, Truth
from rcnn_io.roidb import Roidb
from rcnn_io.types import PathLike, Records

_NEEDS = "a list of COCO results, each with image_id, category_id and score"


class _Result(msgspec.Struct):
    image_id: Union[int, float, str]
    category_id: Union[int, float, str]
    score: float
    bbox: Optional[tuple[float, float, float, float]] = None
    segmentation: Any = None
    keypoints: Optional[list[float]] = None


def evaluate(
    roidb: Records, results: Iterable[Mapping[str, Any]] | PathLike, metric: str = "coco"
) -> dict[str, dict[str, Any]]:
    """Scores detections. An ignore box counts neither way, for its own class.

    Args:
        roidb: The ground truth, with each image once.
        results: From `to_coco_results`, for all images, or a JSON file of them.
        metric: "coco" for pycocotools' scores. "voc07" for the devkit's 11-point AP at IoU 0.5,
            and "voc" for its area under the curve.

    Returns:
        The scores of "bbox" and, for "coco", of "segm" and "keypoints" if the results have them.
        Each has "AP50", and "per_class" with each name's AP; "coco" also has "AP", "AP75" and the
        rest of its table. A score with no ground truth behind it is None.
    """
    validate.choice("metric", metric, ("coco", "voc07", "voc"))
    truth = Truth(Roidb(roidb))
    detections = [_located(truth, n, result) for n, result in enumerate(_parsed(results))]
    if metric == "coco":
        return coco_scores.scores(truth, detections)
    return {"bbox": voc_scores.scores(truth, detections, eleven_points=metric == "voc07")}


def _parsed(results: Any) -> list[_Result]:
    if isinstance(results, (str, os.PathLike)):
        return jsonfile.parse(validate.path("results", results), list[_Result], _NEEDS)
    try:
        plain = msgspec.to_builtins(list(results), builtin_types=[bytes], enc_hook=_from_numpy)
        return msgspec.convert(plain, list[_Result])
    except (TypeError, msgspec.ValidationError) as error:
        raise DataError(f"results must be {_NEEDS}: {error}") from error


def _from_numpy(value: Any) -> Any:
    if not isinstance(value, (np.ndarray, np.generic)):
        raise TypeError(f"one holds a {type(value).__name__}")
    return value.tolist()


def _located(truth: Truth, number: int, result: _Result) -> Detection:
    row, label = truth.row_of(result.image_id), truth.class_of(result.category_id)
    if row is None:
        raise DataError(
            f"Result {number} is of the image {result.image_id!r}, which the roidb lacks"
        )
    if label is None:
        raise DataError(
            f"Result {number} is of the category {result.category_id!r}, which the roidb lacks"
        )
    if not np.isfinite([result.score, *(result.bbox or ())]).all():
        raise DataError(f"Result {number} has a score or a box that is not finite")
    return Detection(row, label, result.score, result.bbox, result.segmentation, result.keypoints)
