"""Augmentations. Each only draws its parameters into a `View`, so all of them cost one warp."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from rcnn_io import validate
from rcnn_io.sample.pixels import TO_YCBCR
from rcnn_io.sample.warp import View, mirroring, scale_for, scaled, scaling
from rcnn_io.types import Size

_FROM_YCBCR = np.linalg.inv(TO_YCBCR[:, :3])


class Transform(ABC):
    @abstractmethod
    def _draw(self, view: View, rng: Generator) -> View: ...


@dataclass(frozen=True)
class Flip(Transform):
    """Mirrors left to right, or top to bottom, with probability `p`."""

    p: float = 0.5
    vertical: bool = False

    def __post_init__(self) -> None:
        validate.store(
            self,
            p=validate.number("Flip's p", self.p, 0, 1),
            vertical=validate.flag("Flip's vertical", self.vertical),
        )

    def _draw(self, view: View, rng: Generator) -> View:
        if rng.random() >= self.p:
            return view
        height, width = view.size
        return view.then((1, 0, 0, 0, -1, height) if self.vertical else mirroring(width))


@dataclass(frozen=True)
class ScaleJitter(Transform):
    """Large-scale jitter: fits the image to `size` times a random factor, then crops it to `size`.

    `size` is (height, width), and replaces SCALES. By default it is what SCALES gives the image.
    """

    scale: tuple[float, float] = (0.1, 2.0)
    size: Size | None = None

    def __post_init__(self) -> None:
        validate.store(self, scale=validate.interval("ScaleJitter's scale", self.scale, 100))
        if self.size is not None:
            validate.store(self, size=validate.size("ScaleJitter's size", self.size))

    def _draw(self, view: View, rng: Generator) -> View:
        if self.size:
            fit = min(self.size[0] / view.size[0], self.size[1] / view.size[1])
        else:
            fit = scale_for(view.size, view.sides) if view.sides else 1
        zoom = fit * rng.uniform(*self.scale)
        limit = self.size or scaled(view.size, fit)
        view = view.then(scaling(zoom), scaled(view.size, zoom))
        return _crop(view._replace(sides=None, zoom=view.zoom * zoom), limit, rng)


@dataclass(frozen=True)
class Crop(Transform):
    """Keeps a random window. Its height and width are each a random `fraction` of the image's."""

    fraction: tuple[float, float] = (0.5, 1.0)

    def __post_init__(self) -> None:
        validate.store(self, fraction=validate.interval("Crop's fraction", self.fraction, 1))

    def _draw(self, view: View, rng: Generator) -> View:
        height, width = (math.ceil(side * rng.uniform(*self.fraction)) for side in view.size)
        return _crop(view, (height, width), rng)


@dataclass(frozen=True)
class Affine(Transform):
    """Turns about the centre within ±`rotate` degrees, and shifts within ±`shift` of each side."""

    shift: float = 0.1
    rotate: float = 10.0

    def __post_init__(self) -> None:
        validate.store(
            self,
            shift=validate.number("Affine's shift", self.shift, 0, 1),
            rotate=validate.number("Affine's rotate", self.rotate, 0, 180),
        )

    def _draw(self, view: View, rng: Generator) -> View:
        height, width = view.size
        angle = math.radians(rng.uniform(-self.rotate, self.rotate))
        y, x = (side / 2 + round(side * rng.uniform(-self.shift, self.shift)) for side in view.size)
        cos, sin = math.cos(angle), math.sin(angle)
        return view.then(scaling(1, -width / 2, -height / 2)).then((cos, -sin, x, sin, cos, y))


@dataclass(frozen=True)
class ColorJitter(Transform):
    """Scales brightness, contrast and saturation by 1 ± each, and turns the hue by ±`hue` turns.

    Contrast pivots on mid-grey, not on the image's mean, so all frames of a clip change alike.
    """

    brightness: float = 0.2
    contrast: float = 0.2
    saturation: float = 0.2
    hue: float = 0.02

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            validate.store(self, **{name: validate.number(f"ColorJitter's {name}", value, 0, 1)})

    def _draw(self, view: View, rng: Generator) -> View:
        brightness, contrast, saturation, hue = (
            1 + rng.uniform(-most, most)
            for most in (self.brightness, self.contrast, self.saturation, self.hue)
        )
        cos, sin = saturation * math.cos(math.tau * hue), saturation * math.sin(math.tau * hue)
        matrix = np.full((3, 4), 128 * (1 - contrast))
        chroma = np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]])
        matrix[:, :3] = brightness * contrast * _FROM_YCBCR @ chroma @ TO_YCBCR[:, :3]
        return view._replace(colours=(*view.colours, matrix))


def size_bound(transforms: Sequence[Transform], longest: int) -> Size | None:
    """A size that no output exceeds, or None if no transform changes sizes beyond SCALES."""
    fixed = [each.size for each in transforms if isinstance(each, ScaleJitter) and each.size]
    if fixed:
        return fixed[-1]
    return (longest, longest) if any(isinstance(each, Crop) for each in transforms) else None


def _crop(view: View, limit: Size, rng: Generator) -> View:
    height, width = map(min, view.size, limit)
    top, left = (
        int(rng.integers(side - kept + 1)) for side, kept in zip(view.size, (height, width))
    )
    return view.then(scaling(1, -left, -top), (height, width))
