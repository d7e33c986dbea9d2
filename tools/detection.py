"""Running a trained detector over a roidb, whole images or in tiles."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

import mxnet as mx
import numpy as np
from pycocotools import mask as coco_mask
from rich.console import Console
from rich.progress import track

import rcnn_io
from models import Detector
from runs import Params

Array = np.typing.NDArray[Any]
Results = list[dict[str, Any]]
MOST = 100


class Found(NamedTuple):
    """In one image, or one window of it."""

    row: int
    scale: float
    window: Array | None
    classes: Array
    scores: Array
    boxes: Array
    masks: Array | None


def detect(
    roidb: rcnn_io.Roidb,
    detector: Detector,
    params: Params,
    contexts: list[mx.Context],
    tile: rcnn_io.Tile | None = None,
) -> list[Results]:
    """Each record's COCO results."""
    by_image = []
    for row, pieces in groupby(
        _run(roidb, detector, params, contexts, tile), lambda each: each.row
    ):
        if tile:
            by_image.append(_merged(roidb, row, list(pieces)))
        else:
            ((_, scale, _, classes, scores, boxes, masks),) = pieces
            by_image.append(
                rcnn_io.to_coco_results(roidb, row, boxes, scores, classes, scale, masks)
            )
    return by_image


def score(roidb: rcnn_io.Roidb, by_image: list[Results], metric: str) -> dict[str, Any]:
    """Masks are scored if the detector gives them and every object has one."""
    results = [result for own in by_image for result in own]
    outlined = all(all(record.get("segmentation", [None])) for record in roidb)
    if not outlined and any("segmentation" in result for result in results):
        print("Masks are not scored: that needs a segmentation for every object.")
        results = [{k: v for k, v in each.items() if k != "segmentation"} for each in results]
    return rcnn_io.evaluate(roidb, results, metric)


def _run(
    roidb: rcnn_io.Roidb,
    detector: Detector,
    params: Params,
    contexts: list[mx.Context],
    tile: rcnn_io.Tile | None,
) -> Iterator[Found]:
    def bound(symbol: mx.sym.Symbol, inputs: list[Any]) -> mx.mod.Module:
        module = mx.mod.Module(symbol, [entry[0] for entry in inputs], None, context=contexts)
        module.bind(inputs, for_training=False)
        module.set_params(*params, allow_extra=True)
        return module

    images = len(contexts)
    # A class that the data set's file does not list cannot be reported.
    unlisted = [n for n, category in enumerate(roidb.category_ids) if category is None]
    steps = [tile] if tile else []
    with rcnn_io.TestLoader(roidb, detector.cfg, images, ctx=contexts, augment=steps) as loader:
        shapes, _ = loader.infer_shape()
        boxer = bound(detector.detecting(), shapes)
        extra = [("rois", (images, MOST, 5)), ("classes", (images, MOST))]
        masker = bound(detector.segmenting(), [shapes[0], *extra]) if detector.masks else None
        console = Console(stderr=True)
        for batch in track(loader, "Detecting", len(loader), console=console, transient=True):
            boxer.forward(batch)
            scores, boxes = (output.asnumpy() for output in boxer.get_outputs())
            scores[..., [0, *unlisted]] = 0
            found = np.array(list(map(_best, scores, boxes)))
            masks: Any = [None] * images
            if masker:
                rois = np.dstack([np.zeros((images, MOST)), found[..., 2:]])  # one image a device
                masker.forward(
                    mx.io.DataBatch([batch.data[0], *map(mx.nd.array, (rois, found[..., 0]))])
                )
                masks = np.split(masker.get_outputs()[0].asnumpy(), images)
            for n, rows in enumerate(found[: images - batch.pad]):
                window = batch.windows[n] if tile else None
                row, scale = int(batch.index[n]), batch.im_info[n, 2]
                yield Found(row, scale, window, rows[:, 0], rows[:, 1], rows[:, 2:], masks[n])


def _best(scores: Array, boxes: Array) -> Array:
    """(MOST, 6): class, score and box of one image's best detections. Padding is −1."""
    roi, label = np.nonzero(scores > 0.01)
    rows = np.column_stack([label, scores[roi, label], boxes[roi, label]])
    edges = np.vstack([rows + (0, 0, 0, 0, 1, 1), np.full((MOST, 6), -1)])
    kept = mx.nd.contrib.box_nms(mx.nd.array(edges), overlap_thresh=0.5, id_index=0)
    return np.asarray(kept[:MOST].asnumpy() - (0, 0, 0, 0, 1, 1)).clip(-1)


def _merged(roidb: rcnn_io.Roidb, row: int, pieces: list[Found]) -> Results:
    """An object's mask is the union of those that its windows found."""
    windows = np.array([piece.window for piece in pieces])
    boxes = [piece.boxes for piece in pieces]
    merged = rcnn_io.merge_windows(
        windows, boxes, [piece.scores for piece in pieces], [piece.classes for piece in pieces]
    )
    results = rcnn_io.to_coco_results(
        roidb, row, merged["boxes"], merged["scores"], merged["classes"], 1
    )
    for piece, window, places in zip(
        pieces, windows, merged["merged_into"].reshape(len(pieces), -1)
    ):
        if piece.masks is None:
            continue
        placed = piece.boxes + np.tile(window[:2], 2)
        own = rcnn_io.to_coco_results(
            roidb, row, placed, piece.scores, piece.classes, 1, piece.masks
        )
        for place, part in zip(places[places >= 0], own):
            whole = results[place].get("segmentation", part["segmentation"])
            union = coco_mask.merge([whole, part["segmentation"]])
            results[place]["segmentation"] = {**union, "counts": union["counts"].decode()}
    return results
