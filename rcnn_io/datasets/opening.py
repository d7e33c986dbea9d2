"""Opening a stored roidb, or a data set of any kind."""

from __future__ import annotations

import os
from collections.abc import Sequence

from rcnn_io.datasets.coco import read_coco
from rcnn_io.datasets.findings import Findings
from rcnn_io.datasets.packed import is_packed, read_packed
from rcnn_io.datasets.pickles import read_pickle
from rcnn_io.datasets.voc import read_voc
from rcnn_io.errors import ConfigError
from rcnn_io.roidb import Roidb
from rcnn_io.types import PathLike

Reroot = tuple[PathLike, PathLike]


def load_roidb(path: PathLike, *, reroot: Reroot | None = None) -> Roidb:
    """A packed .rec, or one of the lineage's pickles.

    `reroot=("./data", "/datasets")` replaces the start of a pickle's paths.
    """
    findings = Findings()
    roidb = _read_stored(path, reroot, findings)
    findings.report(path, "raise")
    return roidb


def load_dataset(
    path: PathLike,
    *,
    images: PathLike | None = None,
    image_set: str | None = None,
    classes: Sequence[str] | None = None,
    reroot: Reroot | None = None,
    on_error: str = "raise",
) -> Roidb:
    """`load_voc` for a folder, `load_coco` for a .json, and `load_roidb` for anything else."""
    findings = Findings()
    roidb = read_dataset(path, findings, images, image_set, classes, reroot)
    findings.report(path, on_error)
    return roidb


def read_dataset(
    path: PathLike,
    findings: Findings,
    images: PathLike | None = None,
    image_set: str | None = None,
    classes: Sequence[str] | None = None,
    reroot: Reroot | None = None,
    one_based: bool = True,
) -> Roidb:
    if os.path.isdir(path):
        _refuse("a VOC folder", reroot=reroot)
        return read_voc(path, image_set, images, classes, findings, one_based)
    if os.fspath(path).lower().endswith(".json"):
        _refuse("a COCO file", reroot=reroot, image_set=image_set)
        return read_coco(path, images, classes, findings)
    _refuse("a stored roidb", images=images, image_set=image_set, classes=classes)
    return _read_stored(path, reroot, findings)


def _read_stored(path: PathLike, reroot: Reroot | None, findings: Findings) -> Roidb:
    if not is_packed(path):
        return read_pickle(path, reroot, findings)
    _refuse("a packed roidb", reroot=reroot)
    return read_packed(path)


def _refuse(kind: str, **options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise ConfigError(f"{name} does not apply to {kind}. Leave it out.")
