"""From a network's detections back to COCO's results format."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike
from pycocotools import mask as coco_mask

from rcnn_io import boxes as box_ops
from rcnn_io import validate
from rcnn_io.errors import ConfigError, DataError
from rcnn_io.roidb import columns_of
from rcnn_io.types import Array, Record, Records, Size

_USUAL_BOX_MASK = 112


def to_coco_results(
    roidb: Records,
    index: int,
    boxes: ArrayLike,
    scores: ArrayLike,
    classes: ArrayLike,
    scale: float,
    masks: ArrayLike | None = None,
    *,
    keypoints: ArrayLike | None = None,
    continuous: bool = False,
    mask_form: str = "box",
) -> list[dict[str, Any]]:
    """One image's detections, ready for `evaluate`, `json.dump` and `COCO.loadRes`.

    Where the roidb has no image or category ids, the row and the class stand in.

    Args:
        roidb, index: The image's record is `roidb[index]`.
        boxes: (D, 4), in the batch's pixels.
        scores: (D,).
        classes: (D,). Rows whose class is below 1 are padding.
        scale: From `im_info`.
        masks: Probabilities, in the `mask_form`.
        keypoints: (D, K, 3): x and y in the batch's pixels, and a score or a visibility.
        continuous: The boxes are edges, as torchvision's are, and not inclusive.
        mask_form: "box" for (D, m, m) over each box. "full" for (D, H, W) or (D, 1, H, W) over
            the image as the network saw it.
    """
    record = _record(roidb, index)
    ids = getattr(roidb, "category_ids", ())
    size = height, width = int(record["height"]), int(record["width"])
    flipped = bool(record.get("flipped"))
    (scale,) = validate.numbers("scale", scale, 1, positive=True)
    continuous = validate.flag("continuous", continuous)
    validate.choice("mask_form", mask_form, ("box", "full"))
    found = box_ops.as_rows("boxes", boxes, 4)
    labels = box_ops.as_array("classes", classes).ravel()
    confidences = box_ops.as_array("scores", scores).ravel()
    planes = None if masks is None else _planes(index, masks, mask_form, size, scale)
    points = None if keypoints is None else _points(record, keypoints, scale)
    if any(
        len(each) != len(found)
        for each in (labels, confidences, planes, points)
        if each is not None
    ):
        raise DataError(
            f"record {index}: give one score, class and mask, and one set of keypoints, "
            f"for each of {len(found)} boxes"
        )
    edges = (found if continuous else found + (0, 0, 1, 1)) / scale
    if continuous:
        original = edges.clip(0, (width, height) * 2) - (0, 0, 1, 1)
    else:
        original = box_ops.clip(found / scale, height, width)
    if flipped:
        original = box_ops.mirror(original, width)
    results = []
    for row in np.flatnonzero(labels >= 1):
        if not np.isfinite([*found[row], labels[row]]).all():
            raise DataError(f"record {index}: box {row} is not finite. The network has diverged.")
        label = int(labels[row])
        if ids and (label >= len(ids) or ids[label] is None):
            raise DataError(f"record {index}: class {label} has no category in the roidb's file")
        result = {
            "image_id": _plain(record.get("image_id", index)),
            "category_id": ids[label] if ids else label,
            "bbox": [*original[row, :2].tolist(), *box_ops.sizes(original[row]).clip(0).tolist()],
            "score": float(confidences[row]),
        }
        if planes is not None:
            if mask_form == "box":
                plane = _paste(planes[row], edges[row], size)
            else:
                plane = _unscaled(planes[row], scale, size)
            rle = coco_mask.encode(np.asfortranarray(plane[:, ::-1] if flipped else plane))
            result["segmentation"] = {"size": [height, width], "counts": rle["counts"].decode()}
        if points is not None:
            result["keypoints"] = points[row].ravel().tolist()
        results.append(result)
    return results


def _record(roidb: Records, index: int) -> Record:
    if not validate.is_list(roidb):
        raise DataError(f"A roidb is a list of records, not {roidb!r}")
    record = roidb[validate.whole("index", index, -len(roidb), len(roidb) - 1)]
    columns_of([record])  # explains one that is malformed
    return record


def _planes(index: int, masks: ArrayLike, form: str, size: Size, scale: float) -> Array:
    planes = box_ops.as_array("masks", masks, np.float32)
    if planes.ndim == 4 and planes.shape[1] == 1:
        planes = planes[:, 0]
    if planes.shape[:1] == (0,):
        return planes
    if planes.ndim != 3 or 0 in planes.shape:
        raise DataError(f"record {index}: masks must have three axes, not the shape {planes.shape}")
    shape = planes.shape[1:]
    seen = round(size[0] * scale), round(size[1] * scale)
    covers_image = shape[0] >= seen[0] - 1 and shape[1] >= seen[1] - 1
    is_usual = shape[0] == shape[1] <= _USUAL_BOX_MASK
    if form == "box" and not is_usual and (covers_image or shape == size):
        raise DataError(
            f"record {index}: masks of {shape} are as large as the image, but are taken to lie "
            'over their boxes. Pass mask_form="full".'
        )
    if form == "full" and not covers_image:
        raise DataError(
            f"record {index}: masks of {shape} do not cover the image, which at this scale is "
            f'{seen}. If they lie over their boxes, pass mask_form="box".'
        )
    return planes


def _points(record: Record, keypoints: ArrayLike, scale: float) -> Array:
    points = box_ops.as_array("keypoints", keypoints)
    if points.shape[:1] == (0,):
        return points
    if points.ndim != 3 or points.shape[2] != 3:
        raise DataError(f"keypoints must have the shape (D, K, 3), not {points.shape}")
    points = points / (scale, scale, 1)
    if record.get("flipped"):
        if record.get("keypoint_flip") is None:
            raise ConfigError("A flipped record needs keypoint_flip. Test on unflipped records.")
        points = points[:, list(record["keypoint_flip"])]
        points[..., 0] = np.where(points.any(2), record["width"] - points[..., 0], 0)
    return points


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _paste(mask: Array, edges: Array, size: Size) -> Array:
    plane = np.zeros(size, np.uint8, order="F")
    left, top, right, bottom = np.round(edges).clip(0, size[::-1] * 2).astype(int).tolist()
    if left < right and top < bottom:
        step = mask.shape[::-1] / (edges[2:] - edges[:2])
        start = (np.array([left, top]) + 0.5 - edges[:2]) * step - 0.5
        plane[top:bottom, left:right] = _sampled(mask, start, step, (bottom - top, right - left))
    return plane


def _unscaled(mask: Array, scale: float, size: Size) -> Array:
    return _sampled(mask, np.full(2, (scale - 1) / 2), np.full(2, scale), size).view(np.uint8)


def _sampled(mask: Array, start: Array, step: Array, size: Size) -> Array:
    """Whether the mask reaches a half at each of start + step · (x, y)."""
    back = np.column_stack([np.diag(step), start])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return (
        cv2.warpAffine(mask, back, size[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE) >= 0.5
    )
