"""From a scene's decoded pixels to their row of an image tensor."""

from __future__ import annotations

import math

import cv2
import numpy as np

from rcnn_io._native import core
from rcnn_io.config import Config, plane_statistics
from rcnn_io.sample import affine
from rcnn_io.sample.scene import Layer, Scene
from rcnn_io.types import Array, Matrix, Size, Window

TO_YCBCR = np.array(  # full range, as in JPEG
    [
        [0.299, 0.587, 0.114, 0],
        [-0.168736, -0.331264, 0.5, 128],
        [0.5, -0.418688, -0.081312, 128],
    ]
)
CHANNELS = {"rgb": (0, 1, 2), "bgr": (2, 1, 0), "ycbcr": (0, 1, 2), "grey": (0,)}
_LONGEST_FOR_OPENCV = 32_000  # its warps hold source positions in 16 bits


def image_job(scene: Scene, frame: int, cfg: Config, out: Array) -> core.Job:
    """`frame` 0 is the records' own image. `out` is (planes, H, W)."""
    warp = scene.plan.warp
    layers = []
    for layer in scene.layers:
        if layer.window[0] == layer.window[2]:
            continue
        pixels, matrix = coloured(layer, frame)
        if not fills_window(layer):
            pixels = _warped(pixels, matrix, warp.size)
            matrix = affine.IDENTITY
        pixels = in_colour_space(pixels, cfg)
        layers.append((pixels, matrix, layer.window, layer.tile.weight, layer.shown))
    channels = CHANNELS[cfg.channel_order]
    return core.Resample(
        tuple(layers), out, warp.size, warp.padded, channels, *plane_statistics(cfg)
    )


def coloured(layer: Layer, frame: int) -> tuple[Array, Matrix]:
    """The frame's RGB pixels after the colour steps, and the map from them to the batch."""
    pixels, reduction, _ = layer.images[frame]
    matrix = layer.matrix
    if reduction > 1:
        matrix = affine.compose(matrix, affine.scaling(reduction))
    if layer.tile.windows and layer.tile.colours:
        pixels, matrix = _needed_part(pixels, matrix, layer.window)
    for colour in layer.tile.colours:
        pixels = cv2.transform(pixels, colour)
    return pixels, matrix


def in_colour_space(pixels: Array, cfg: Config) -> Array:
    return cv2.transform(pixels, TO_YCBCR) if cfg.channel_order in ("ycbcr", "grey") else pixels


def fills_window(layer: Layer) -> bool:
    """Whether its window holds an upright part of its image, with nothing beside it."""
    if not affine.is_upright(layer.matrix):
        return False
    edges = affine.extent(affine.compose(layer.matrix, affine.covering(layer.tile.source)))
    left, top, right, bottom = layer.window
    return max(edges[0] - left, edges[1] - top, right - edges[2], bottom - edges[3]) <= 0.501


def _needed_part(pixels: Array, matrix: Matrix, window: Window) -> tuple[Array, Matrix]:
    """What a window reads of the pixels, with a rim for the interpolation."""
    left, top, right, bottom = affine.move_edges(affine.invert(matrix), np.array([window]))[0]
    height, width = pixels.shape[:2]
    x = min(max(math.floor(left) - 2, 0), width - 1)
    y = min(max(math.floor(top) - 2, 0), height - 1)
    part = pixels[y : max(math.ceil(bottom) + 2, y + 1), x : max(math.ceil(right) + 2, x + 1)]
    return part, affine.compose(matrix, affine.scaling(1, x, y))


def _warped(pixels: Array, matrix: Matrix, size: Size) -> Array:
    if max(pixels.shape) > _LONGEST_FOR_OPENCV:
        pixels, matrix = _needed_part(pixels, matrix, (0, 0, size[1], size[0]))
    if max(pixels.shape) > _LONGEST_FOR_OPENCV:
        height, width = pixels.shape[:2]
        pixels = cv2.resize(
            pixels, (min(width, _LONGEST_FOR_OPENCV), min(height, _LONGEST_FOR_OPENCV))
        )
        matrix = affine.compose(
            matrix, (width / pixels.shape[1], 0, 0, 0, height / pixels.shape[0], 0)
        )
    from_centres = affine.compose(matrix, affine.scaling(1, 0.5, 0.5))
    between_centres = affine.compose(affine.scaling(1, -0.5, -0.5), from_centres)
    return cv2.warpAffine(pixels, np.reshape(between_centres, (2, 3)), size[::-1])
