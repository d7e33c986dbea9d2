"""From a network's detections back to COCO's results format."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike
from pycocotools import mask as coco_mask

from rcnn_io import boxes as box_ops
from rcnn_io import validate
from rcnn_io.errors import DataError
from rcnn_io.types import Array, Records


def to_coco_results(
    roidb: Records,
    index: int,
    boxes: ArrayLike,
    scores: ArrayLike,
    classes: ArrayLike,
    scale: float,
    masks: ArrayLike | None = None,
) -> list[dict[str, Any]]:
    """The detections of record `index`, ready for `json.dump` and `COCO.loadRes`.

    `boxes` (D, 4) are in the batch's pixels, and `scale` is `im_info`'s. `masks` (D, m, m) hold
    probabilities over each box. Rows whose class is below 1 are padding. Where the roidb has no
    image or category ids, the row and the class stand in.
    """
    record, ids = roidb[index], getattr(roidb, "category_ids", ())
    height, width, flipped = int(record["height"]), int(record["width"]), record.get("flipped")
    (scale,) = validate.numbers("scale", scale, 1, positive=True)
    found, labels = box_ops.as_rows("boxes", boxes, 4), np.ravel(classes).astype(np.int64)
    confidences, planes = np.ravel(scores), None if masks is None else np.asarray(masks, np.float32)
    if any(len(each) != len(found) for each in (labels, confidences, planes) if each is not None):
        raise DataError(
            f"record {index}: give one score, class and mask for each of {len(found)} boxes"
        )
    original = box_ops.clip(found / scale, height, width)
    original = box_ops.mirror(original, width) if flipped else original
    results = []
    for row in np.flatnonzero(labels > 0):
        label = int(labels[row])
        if not np.isfinite(found[row]).all():
            raise DataError(f"record {index}: box {row} is not finite. The network has diverged.")
        if ids and (label >= len(ids) or ids[label] is None):
            raise DataError(f"record {index}: class {label} has no category in the roidb's file")
        result = {
            "image_id": _plain(record.get("image_id", index)),
            "category_id": ids[label] if ids else label,
            "bbox": [*original[row, :2].tolist(), *box_ops.sizes(original[row]).clip(0).tolist()],
            "score": float(confidences[row]),
        }
        if planes is not None:
            plane = _paste(planes[row], (found[row] + (0, 0, 1, 1)) / scale, height, width)
            rle = coco_mask.encode(np.asfortranarray(plane[:, ::-1] if flipped else plane))
            result["segmentation"] = {"size": [height, width], "counts": rle["counts"].decode()}
        results.append(result)
    return results


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _paste(mask: Array, edges: Array, height: int, width: int) -> Array:
    plane = np.zeros((height, width), np.uint8, order="F")
    left, top, right, bottom = np.round(edges).clip(0, (width, height) * 2).astype(int).tolist()
    if left < right and top < bottom:
        step = mask.shape[::-1] / (edges[2:] - edges[:2])
        start = (np.array([left, top]) + 0.5 - edges[:2]) * step - 0.5
        plane[top:bottom, left:right] = (
            cv2.warpAffine(
                mask,
                np.column_stack([np.diag(step), start]),
                (right - left, bottom - top),
                flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
                borderMode=cv2.BORDER_REPLICATE,
            )
            >= 0.5
        )
    return plane
