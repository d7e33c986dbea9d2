"""`Config`, and its conversion from the lineage's cfg tree."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import yaml

from rcnn_io import files, limits, validate
from rcnn_io.errors import ConfigError, DataError
from rcnn_io.types import PathLike

# Where the lineage keeps each field. The first key that is present wins.
_TREE_KEYS = {
    "scales": ("SCALES",),
    "pixel_means": ("network.PIXEL_MEANS", "PIXEL_MEANS"),
    "image_stride": ("network.IMAGE_STRIDE", "IMAGE_STRIDE"),
    "end2end": ("TRAIN.END2END",),
    "rpn_batch_size": ("TRAIN.RPN_BATCH_SIZE",),
    "rpn_fg_fraction": ("TRAIN.RPN_FG_FRACTION",),
    "rpn_positive_overlap": ("TRAIN.RPN_POSITIVE_OVERLAP",),
    "rpn_negative_overlap": ("TRAIN.RPN_NEGATIVE_OVERLAP",),
    "rpn_clobber_positives": ("TRAIN.RPN_CLOBBER_POSITIVES",),
    "rpn_bbox_weights": ("TRAIN.RPN_BBOX_WEIGHTS",),
    "min_offset": ("TRAIN.MIN_OFFSET",),
    "max_offset": ("TRAIN.MAX_OFFSET",),
    "e2e_name": ("TRAIN.E2E_NAME",),
}


@dataclass(frozen=True)
class Config:
    """How images are prepared and anchors labelled. docs/api.md describes each field.

    `pixel_means` and `pixel_stds` are in the lineage's order, B, G, R, for both "rgb" and "bgr"
    output. For "ycbcr" and "grey" they follow the output's channels.
    """

    scales: Sequence[tuple[int, int]] = ((600, 1000),)
    pixel_means: Sequence[float] | None = None
    pixel_stds: Sequence[float] | None = None
    channel_order: str = "rgb"
    image_stride: int = 0
    end2end: bool = True
    rpn_batch_size: int = 256
    rpn_fg_fraction: float = 0.5
    rpn_positive_overlap: float = 0.7
    rpn_negative_overlap: float = 0.3
    rpn_clobber_positives: bool = False
    rpn_bbox_weights: Sequence[float] = (1.0, 1.0, 1.0, 1.0)
    min_offset: int = -9
    max_offset: int = 9
    e2e_name: str | None = None
    round_boxes: bool = True
    box_mask_size: int = 112
    crowd_threshold: float | None = None
    exif: str = "auto"
    reduced_decode: bool = False

    def __post_init__(self) -> None:
        def check(name: str, rule: Any, *bounds: Any, optional: bool = False) -> None:
            value = getattr(self, name)
            label = f"{name} ({_TREE_KEYS[name][0]})" if name in _TREE_KEYS else name
            if not (optional and value is None):
                validate.store(self, **{name: rule(label, value, *bounds)})

        check("scales", _scales)
        check("channel_order", validate.choice, ("rgb", "bgr", "ycbcr", "grey"))
        check("pixel_means", validate.numbers, self._planes, optional=True)
        check("pixel_stds", validate.numbers, self._planes, True, optional=True)
        check("image_stride", validate.whole, 0)
        check("rpn_batch_size", validate.whole, -1)
        check("rpn_fg_fraction", validate.number, 0, 1)
        check("rpn_positive_overlap", validate.share)
        check("rpn_negative_overlap", validate.share)
        check("rpn_bbox_weights", validate.numbers, 4)
        check("min_offset", validate.whole, -(2**31))
        check("max_offset", validate.whole, self.min_offset)
        check("box_mask_size", validate.whole)
        check("crowd_threshold", validate.share, optional=True)
        check("exif", validate.choice, ("auto", "stored", "upright"))
        for name in ("end2end", "rpn_clobber_positives", "round_boxes", "reduced_decode"):
            check(name, validate.flag)
        check("e2e_name", _e2e_name)
        if self.rpn_batch_size == 0:
            raise ConfigError("rpn_batch_size (TRAIN.RPN_BATCH_SIZE) is 0. Use -1 for no sampling.")
        if self.rpn_negative_overlap > self.rpn_positive_overlap:
            raise ConfigError(
                f"rpn_negative_overlap (TRAIN.RPN_NEGATIVE_OVERLAP) is "
                f"{self.rpn_negative_overlap}, above the positive overlap. Lower it."
            )

    @property
    def _planes(self) -> int:
        return 1 if self.channel_order == "grey" else 3

    @classmethod
    def from_tree(cls, tree: Any, **overrides: Any) -> Config:
        """From an EasyDict or nested dict, a `Config` or None. Keywords replace fields."""
        validate.known("a field of Config", overrides, [field.name for field in fields(cls)])
        if isinstance(tree, Config):
            return replace(tree, **overrides) if overrides else tree
        if tree is not None and not isinstance(tree, Mapping):
            raise ConfigError(
                f"cfg must be a Config, a dict or None, not {type(tree).__name__}. "
                "For an experiment file, use Config.from_yaml(path)."
            )
        found = {}
        for name, keys in _TREE_KEYS.items():
            values = [value for key in keys if (value := _look_up(tree or {}, key)) is not None]
            if values:
                found[name] = values[0]
        return cls(**{**found, **overrides})

    @classmethod
    def from_yaml(cls, path: PathLike, **overrides: Any) -> Config:
        """From one of the lineage's experiment files. Keywords replace fields."""
        try:
            stream = io.BytesIO(files.read_bytes(path, limits.TEXT_BYTES))
            stream.name = files.name_of(path)
            tree = yaml.load(stream, _Loader)
            if not isinstance(tree, Mapping):
                raise ConfigError("it holds no `KEY: value` lines. Give an experiment file.")
            return cls.from_tree(tree, **overrides)
        except DataError as error:
            raise ConfigError(str(error)) from error
        except ConfigError as error:
            raise ConfigError(f"{path}: {error}") from error
        except (yaml.YAMLError, RecursionError) as error:
            cause = " ".join(str(error).split())
            raise ConfigError(f"{path} is not valid UTF-8 YAML: {cause}. Correct it.") from error


def plane_statistics(cfg: Config) -> tuple[Sequence[float], Sequence[float]]:
    """The mean and the std of each plane of `data`, in the order of the planes."""
    step = -1 if cfg.channel_order == "rgb" else 1
    means, stds = cfg.pixel_means or (0.0,) * cfg._planes, cfg.pixel_stds or (1.0,) * cfg._planes
    return means[::step], stds[::step]


class _Loader(yaml.SafeLoader):
    """Also reads the tuples that `yaml.dump` writes."""


_Loader.add_constructor(
    "tag:yaml.org,2002:python/tuple", _Loader.yaml_constructors["tag:yaml.org,2002:seq"]
)


def _look_up(tree: Mapping[str, Any], key: str) -> Any:
    section, _, name = key.rpartition(".")
    branch = (tree.get(section) or {}) if section else tree
    if not isinstance(branch, Mapping):
        raise ConfigError(f"{section} must hold keys such as {name}, not {branch!r}")
    return branch.get(name)


def _e2e_name(_name: str, value: Any) -> Any:
    return "off" if value is False else value  # YAML reads a bare `off` as False


def _scales(name: str, value: Any) -> tuple[tuple[int, int], ...]:
    listed = isinstance(value, (list, tuple, np.ndarray)) and len(value) > 0
    pairs = value if listed and np.ndim(value[0]) else [value]
    scales = tuple(validate.size(name, pair) for pair in pairs)
    if any(short > long for short, long in scales):
        raise ConfigError(f"{name} holds (short side, long side) pairs, not {value!r}. Swap them.")
    return scales
