"""Scores a checkpoint of train.py with COCOeval, and draws some of its detections."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import mxnet as mx
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from rich.progress import track

import rcnn_io
import runs
from models import Detector

Array = np.typing.NDArray[Any]
Results = list[dict[str, Any]]
MOST = 100


def select(rois: Array, probabilities: Array, deltas: Array, config: rcnn_io.RoiConfig) -> Array:
    """(MOST, 6): class, score and box of one image's best detections. Padding is −1."""
    steps = deltas.reshape(len(rois), -1, 4) * config.bbox_std + config.bbox_mean
    boxes = rcnn_io.bbox_pred(rois[:, 1:], steps.reshape(len(rois), -1)).reshape(steps.shape)
    roi, label = np.nonzero((probabilities[:, 1:] > 0.01) & (rois[:, :1] >= 0))
    rows = np.column_stack([label + 1, probabilities[roi, label + 1], boxes[roi, label + 1]])
    edges = np.vstack([rows + (0, 0, 0, 0, 1, 1), np.full((MOST, 6), -1)])
    kept = mx.nd.contrib.box_nms(mx.nd.array(edges), overlap_thresh=0.5, id_index=0)
    return np.asarray(kept[:MOST].asnumpy() - (0, 0, 0, 0, 1, 1)).clip(-1)


def detect(
    args: argparse.Namespace, roidb: rcnn_io.Roidb, detector: Detector, params: Any
) -> Iterator[Results]:
    contexts = runs.contexts(args)
    loader = rcnn_io.TestLoader(roidb, detector.cfg, len(contexts), ctx=contexts)
    shapes, images = loader.infer_shape()[0], len(contexts)

    def bound(symbol: mx.sym.Symbol, inputs: list[Any]) -> mx.mod.Module:
        module = mx.mod.Module(symbol, [entry[0] for entry in inputs], None, context=contexts)
        module.bind(inputs, for_training=False)
        module.set_params(*params, allow_extra=True)
        return module

    boxer = bound(detector.detecting(), shapes)
    extra = [("rois", (images, MOST, 5)), ("classes", (images, MOST))]
    masker = bound(detector.segmenting(), [shapes[0], *extra]) if detector.masks else None
    for batch in track(loader, "Detecting", len(loader)):
        boxer.forward(batch)
        outputs = zip(*(output.asnumpy() for output in boxer.get_outputs()))
        found = np.array([select(*each, detector.roi_config) for each in outputs])  # type: ignore[call-arg]
        masks: Any = [None] * images
        if masker:
            rois = np.dstack([np.zeros((images, MOST)), found[..., 2:]])  # one image on each device
            masker.forward(
                mx.io.DataBatch([batch.data[0], *map(mx.nd.array, (rois, found[..., 0]))])
            )
            masks = np.split(masker.get_outputs()[0].asnumpy(), images)
        for n, rows in enumerate(found[: images - batch.pad]):
            row, scale = int(batch.index[n]), batch.im_info[n, 2]
            yield rcnn_io.to_coco_results(
                roidb, row, rows[:, 2:], rows[:, 1], rows[:, 0], scale, masks[n]
            )


def ground_truth(args: argparse.Namespace, roidb: rcnn_io.Roidb) -> COCO:
    """A COCO file as it is. Otherwise the roidb, with ignored boxes as crowds of every class."""
    path = (
        args.run / f"shapes-{args.image_set or 'test'}/instances.json"
        if args.data == "shapes"
        else args.data
    )
    truth = COCO()
    if str(path).lower().endswith(".json"):
        truth.dataset = json.loads(Path(path).read_bytes())
    else:
        top = max(record["gt_classes"].max(initial=1) for record in roidb)
        ids = roidb.category_ids or range(max(len(roidb.classes), top + 1))
        truth.dataset = {
            "images": [],
            "annotations": [],
            "categories": [{"id": i} for i in ids[1:]],
        }
        for row, record in enumerate(roidb):
            image = record.get("image_id", row)
            truth.dataset["images"].append(
                {"id": image, "height": record["height"], "width": record["width"]}
            )
            outlines = record.get("segmentation") or [None] * len(record["boxes"])
            objects = [(*each, 0) for each in zip(record["boxes"], record["gt_classes"], outlines)]
            objects += [
                (box, c, None, 1)
                for box in record.get("ignore_boxes", ())
                for c in range(1, len(ids))
            ]
            for box, label, outline, crowd in objects:
                x, y, right, bottom = (box + (0, 0, 1, 1)).tolist()
                if not outline or "png" in outline:
                    outline = [[x, y, right, y, right, bottom, x, bottom]] if crowd else None
                entry = {
                    "image_id": image,
                    "category_id": ids[label],
                    "iscrowd": crowd,
                    "segmentation": outline,
                }
                truth.dataset["annotations"].append(
                    {**entry, "bbox": [x, y, right - x, bottom - y]}
                )
    truth.dataset.setdefault("info", {})
    for number, entry in enumerate(truth.dataset["annotations"], 1):  # COCOeval misses an id of 0
        entry.update(
            {"area": entry["bbox"][2] * entry["bbox"][3], "iscrowd": 0, **entry, "id": number}
        )
    truth.createIndex()
    return truth


def draw(
    roidb: rcnn_io.Roidb, row: int, results: Results, names: dict[Any, str], path: Path
) -> None:
    record = roidb[row]
    unscaled = rcnn_io.Config(scales=[sorted((record["height"], record["width"]))])  # type: ignore[list-item]
    pixels = rcnn_io.get_rpn_testbatch([record], unscaled)[0][0]["data"][0].transpose(1, 2, 0)
    figure = Figure((8, 8 * record["height"] / record["width"]))
    axes = figure.add_axes((0, 0, 1, 1), frameon=False)
    axes.imshow(pixels.astype(np.uint8))
    for result in (each for each in results if each["score"] > 0.5):
        (x, y, width, height), category = result["bbox"], result["category_id"]
        colour = f"C{list(names).index(category)}"
        axes.add_patch(Rectangle((x - 0.5, y - 0.5), width, height, fill=False, color=colour, lw=2))
        text = f"{names[category]} {result['score']:.2f}"
        axes.text(x, y, text, color="white", backgroundcolor=colour, size=7, parse_math=False)
        if "segmentation" in result:
            axes.contour(coco_mask.decode(result["segmentation"]), [0.5], colors="white")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    runs.add_shared_flags(parser)
    parser.add_argument("--pictures", type=int, default=4, help="how many images to draw")
    args = parser.parse_args()
    state, *params = runs.load_checkpoint(args.run)
    detector = Detector(**state["detector"])
    roidb = runs.load_data(args, "test", detector.classes)
    by_image = list(detect(args, roidb, detector, params))
    names = dict(zip(roidb.category_ids or range(len(detector.classes)), detector.classes))
    for row, results in enumerate(by_image[: args.pictures]):
        draw(roidb, row, results, names, args.run / f"detections-{row}.png")
    found = [result for results in by_image for result in results]
    (args.run / "results.json").write_text(json.dumps(found))
    truth, scores = ground_truth(args, roidb), {}
    outlined = all(entry.get("segmentation") for entry in truth.dataset["annotations"])
    for kind in ("bbox", "segm") if detector.masks and outlined else ("bbox",):
        scores[kind] = {"AP": 0.0, "AP50": 0.0}
        if found:
            # With a box beside it, a mask would be binned by the box's area.
            own = [
                {k: v for k, v in each.items() if k != "bbox" or kind == "bbox"} for each in found
            ]
            evaluation = COCOeval(truth, truth.loadRes(own), kind)
            evaluation.evaluate()
            evaluation.accumulate()
            evaluation.summarize()
            scores[kind] = {"AP": evaluation.stats[0], "AP50": evaluation.stats[1]}
    if detector.masks and not outlined:
        print("Masks are not scored: that needs a polygon or an RLE for every object.")
    (args.run / "scores.json").write_text(json.dumps(scores))
    print(json.dumps(scores))


if __name__ == "__main__":
    runs.run_main(main)
