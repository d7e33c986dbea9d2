"""Scores a run of train.py, and draws some of its detections."""

from __future__ import annotations

import argparse
import json

import detection
import pictures
import rcnn_io
import runs
from models import Detector


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    runs.add_data_flags(parser)
    runs.add_run_flags(parser)
    parser.add_argument("--metric", choices=("coco", "voc07", "voc"), default="coco")
    parser.add_argument("--pictures", type=int, default=4, help="how many images to draw")
    args = parser.parse_args()
    state, params = runs.load_checkpoint(args.run)
    detector = Detector(**state["detector"])
    image_set = args.image_set or ("test" if args.data == "shapes" else None)
    roidb = runs.load_data(args.data, image_set, args, detector.classes)
    if roidb.classes and list(roidb.classes) != detector.classes[: len(roidb.classes)]:
        raise rcnn_io.DataError(
            f"{args.data} has the classes {roidb.classes[1:]}, and the run "
            f"{detector.classes[1:]}. Pack it with the run's classes=."
        )
    roidb = rcnn_io.Roidb(roidb, detector.classes)
    tile = rcnn_io.Tile(state["tile"]) if state.get("tile") else None
    by_image = detection.detect(roidb, detector, params, runs.contexts(args), tile)
    scores = detection.score(roidb, by_image, args.metric)
    # Nothing is written until here, so a failure leaves the last evaluation whole.
    runs.write(args.run / "results.json", [result for own in by_image for result in own])
    runs.write(args.run / "scores.json", scores)
    for row, results in enumerate(by_image[: args.pictures]):
        pictures.draw(roidb, row, results, 0.5, args.run / f"detections-{row}.png")
    print(json.dumps(scores))


if __name__ == "__main__":
    runs.run_main(main)
