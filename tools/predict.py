"""Detects objects in a folder of images with a run of train.py, as COCO results and pictures."""

from __future__ import annotations

import argparse
from pathlib import Path

import detection
import pictures
import rcnn_io
import runs
from models import Detector


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("images", type=Path, help="a folder, or one image")
    runs.add_run_flags(parser)
    add("--out", type=Path, default=Path("predictions"), help="the folder to write to")
    add("--threshold", type=float, default=0.5, help="the least score that is drawn")
    add("--pictures", type=int, help="how many images to draw; default: all")
    add("--tile", type=int, help="detect in windows of this side; default: as in training")
    add("--overlap", type=float, default=0.25, help="of the windows: a share, or from 1 pixels")
    return parser.parse_args()


def main() -> None:
    args = parse()
    if args.out.resolve().is_relative_to(args.images.resolve()):
        raise rcnn_io.ConfigError(f"--out {args.out} is among the images. Choose another folder.")
    state, params = runs.load_checkpoint(args.run)
    detector = Detector(**state["detector"])
    ids = state.get("category_ids") or [None, *range(1, len(detector.classes))]
    roidb = rcnn_io.Roidb(rcnn_io.load_images(args.images), detector.classes, ids)
    side = args.tile or state.get("tile")
    tile = rcnn_io.Tile(side, args.overlap) if side else None
    by_image = detection.detect(roidb, detector, params, runs.contexts(args), tile)

    args.out.mkdir(parents=True, exist_ok=True)
    results = [result for own in by_image for result in own]
    images = [
        {
            "id": each["image_id"],
            "file_name": each["image"],
            "height": each["height"],
            "width": each["width"],
        }
        for each in roidb
    ]
    categories = [
        {"id": n, "name": name} for n, name in zip(ids, detector.classes) if n is not None
    ]
    runs.write(args.out / "results.json", results)
    runs.write(
        args.out / "images.json",
        {"info": {}, "images": images, "categories": categories, "annotations": []},
    )
    for row, own in enumerate(by_image[: args.pictures]):
        path = args.out / "pictures" / f"{images[row]['id']}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        pictures.draw(roidb, row, own, args.threshold, path)
    print(f"{len(results)} detections in {len(roidb)} images are in {args.out}")


if __name__ == "__main__":
    runs.run_main(main)
