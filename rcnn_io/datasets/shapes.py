"""A small drawn data set that a detector learns in minutes."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

from rcnn_io import validate
from rcnn_io.boxes import bbox_overlaps
from rcnn_io.types import Array, PathLike

_CORNERS = {"ellipse": 32, "rectangle": 4, "triangle": 3}
_SIZES = ((128, 160), (160, 128), (128, 128), (128, 192))
_SUBPIXEL_BITS = 4


def make_shapes(folder: PathLike, count: int = 256, seed: int = 0, *, zoom: int = 1) -> Path:
    """Draws a practice set of ellipses, rectangles and triangles, and returns its COCO file.

    Args:
        folder: Where it goes.
        count: How many images.
        seed: Another gives other images.
        zoom: The short side is 128 times this.
    """
    root = Path(validate.path("folder", folder))
    count = validate.whole("count", count, 0, 10**6)
    zoom = validate.whole("zoom", zoom, 1, 64)
    rng = validate.generator(seed)
    (root / "images").mkdir(parents=True, exist_ok=True)
    images, annotations = [], list[dict[str, Any]]()
    for number in range(1, count + 1):
        size = _SIZES[rng.integers(len(_SIZES))]
        height, width = zoom * size[0], zoom * size[1]
        pixels = cv2.resize(rng.uniform(0, 110, (4, 4, 3)), (width, height)).astype(np.uint8)
        for category, outline in _place(rng, *size):
            outline = zoom * outline
            points = np.round((outline - 0.5) * 2**_SUBPIXEL_BITS).astype(np.int32)
            colour = rng.permutation([rng.uniform(170, 255), *rng.uniform(40, 255, 2)]).tolist()
            cv2.fillPoly(pixels, [points], colour, cv2.LINE_AA, _SUBPIXEL_BITS)
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": number,
                    "category_id": category,
                    "bbox": [*outline.min(0).tolist(), *np.ptp(outline, axis=0).round(2).tolist()],
                    "area": cv2.contourArea(outline.astype(np.float32)),
                    "segmentation": [outline.ravel().tolist()],
                    "iscrowd": 0,
                }
            )
        noisy = (pixels + rng.normal(0, 6, pixels.shape)).clip(0, 255).astype(np.uint8)
        Image.fromarray(noisy).save(root / "images" / f"{number:05d}.jpg", quality=92)
        images.append(
            {"id": number, "file_name": f"{number:05d}.jpg", "height": height, "width": width}
        )
    categories = [{"id": n, "name": name} for n, name in enumerate(_CORNERS, 1)]
    content = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    path = root / "instances.json"
    path.write_text(json.dumps(content))
    return path


def _place(rng: Generator, height: int, width: int) -> list[tuple[int, Array]]:
    """Up to five shapes whose boxes do not touch: each one's category and (points, 2) outline."""
    shapes: list[tuple[int, Array]] = []
    boxes = np.empty((0, 4))
    for _ in range(rng.integers(2, 9)):
        category = int(rng.integers(len(_CORNERS)))
        corners = list(_CORNERS.values())[category]
        turn = np.pi / 4 if corners == 4 else rng.uniform(0, 2 * np.pi)
        angles = turn + np.arange(corners) * 2 * np.pi / corners
        outline = np.stack([np.cos(angles), np.sin(angles)], 1)
        size = np.exp(rng.uniform(np.log(20), np.log(72))) * rng.uniform(0.75, 1.3, 2)
        outline = (outline - outline.min(0)) / np.ptp(outline, axis=0) * size
        outline = (outline + rng.uniform(1, (width, height) - size - 1)).round(2)
        box = np.hstack([outline.min(0), outline.max(0)])[None]
        if len(shapes) < 5 and not bbox_overlaps(box, boxes).any():
            shapes.append((category + 1, outline))
            boxes = np.vstack([boxes, box])
    return shapes
