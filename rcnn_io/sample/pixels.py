"""From decoded pixels to their row of `data`."""

from __future__ import annotations

import cv2
import numpy as np

from rcnn_io._native import core
from rcnn_io.config import Config, plane_statistics
from rcnn_io.sample.warp import IDENTITY, Warp, compose, scaling
from rcnn_io.types import Array

TO_YCBCR = np.array(  # full range, as in JPEG
    [
        [0.299, 0.587, 0.114, 0],
        [-0.168736, -0.331264, 0.5, 128],
        [0.5, -0.418688, -0.081312, 128],
    ]
)
CHANNELS = {"rgb": (0, 1, 2), "bgr": (2, 1, 0), "ycbcr": (0, 1, 2), "grey": (0,)}


def image_job(pixels: Array, reduction: int, warp: Warp, cfg: Config, out: Array) -> core.Job:
    """`pixels` are RGB, at 1/`reduction` of the stored size. `out` is (planes, H, W)."""
    matrix = compose(warp.matrix, scaling(reduction))
    for colour in warp.view.colours:
        pixels = cv2.transform(pixels, colour)
    if not warp.only_resizes():
        at_centres = compose(scaling(1, -0.5, -0.5), compose(matrix, scaling(1, 0.5, 0.5)))
        pixels = cv2.warpAffine(pixels, np.reshape(at_centres, (2, 3)), warp.size[::-1])
        matrix = IDENTITY
    if cfg.channel_order in ("ycbcr", "grey"):
        pixels = cv2.transform(pixels, TO_YCBCR)
    channels = CHANNELS[cfg.channel_order]
    return core.Resample(
        pixels, out, matrix, warp.size, warp.padded, channels, *plane_statistics(cfg)
    )
