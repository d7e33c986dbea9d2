"""COCO's JSON, as COCO, LVIS and the labelling tools write it."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any, Optional, Union

import msgspec
import numpy as np

from rcnn_io import files, limits
from rcnn_io.datasets import assemble
from rcnn_io.datasets.findings import Findings, Kind
from rcnn_io.errors import DataError
from rcnn_io.roidb import BACKGROUND, Roidb
from rcnn_io.types import Array, PathLike

Id = Union[int, float, str]
_PATHS_TRIED = 200
_CHUNK = 512
_NOTHING = re.compile(rb'[\s\[\]{}"]*(null)?')


class _Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str = ""
    coco_url: Optional[str] = None
    height: Optional[float] = None
    width: Optional[float] = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id
    bbox: tuple[float, float, float, float]
    segmentation: msgspec.Raw = msgspec.Raw(b"null")  # most of the file; parsed when it is drawn
    iscrowd: Union[bool, float, None] = None


class _Category(msgspec.Struct):
    id: Id
    name: Id
    supercategory: Any = None


class _File(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: Optional[list[msgspec.Raw]] = None


_ANNOTATIONS = msgspec.json.Decoder(_Annotation, strict=False)
_UNREADABLE = _Annotation(math.nan, "", (0, 0, 0, 0))


def load_coco(
    annotations: PathLike,
    images: PathLike | None = None,
    *,
    classes: Sequence[str] | None = None,
    on_error: str = "raise",
) -> Roidb:
    """Every image of a COCO file, in its order. Crowds become `ignore_boxes`.

    Classes are numbered from 1 in the order of their ids, or of the names in `classes`.
    """
    findings = Findings()
    roidb = read_coco(annotations, images, classes, findings)
    findings.report(annotations, on_error)
    return roidb


def read_coco(
    path: PathLike, folder: PathLike | None, classes: Sequence[str] | None, findings: Findings
) -> Roidb:
    file = _parse(path)
    records: list[dict[str, Any]] = []
    sizes, rows = [], []
    for image, source in zip(file.images, _image_paths(Path(path), folder, file.images)):
        size = assemble.size_of(source, image.height or 0, image.width or 0, findings)
        rows.append(len(records) if size else -1)
        if size:
            records.append({"image": source, "image_id": _plain_id(image.id)})
            sizes.append(size)
    image_rows = _by_id(path, "images", [image.id for image in file.images], rows)
    file.images.clear()
    owners, used, boxes, crowds, outlines = _annotations(
        file.annotations or [], image_rows, findings
    )

    def describe(index: int) -> str:
        return f"annotations[{index}] of {records[owners[index]]['image']}"

    names, ids, numbers = _classes(path, file.categories, set(used), classes)
    labels = np.array(_look_up(numbers, used, -1), np.int64)
    named = {str(category.id): f" ({category.name})" for category in file.categories}
    for index in np.flatnonzero((labels < 0) & (owners >= 0)):
        detail = f"category_id {used[index]!r}{named.get(str(used[index]), '')}"
        findings.add(Kind.UNKNOWN_CLASS, describe(index), detail)
    bare = np.array([outline is None for outline in outlines], bool)
    for index in () if bare.all() else np.flatnonzero(bare & ~crowds & (owners >= 0)):
        findings.add(Kind.NO_MASK, describe(index))
    objects = assemble.Objects(
        owners, boxes, labels, crowds, None if bare.all() else outlines, describe
    )
    return Roidb(assemble.assemble(records, sizes, objects, findings), names, ids)


def _annotations(
    texts: list[Any], image_rows: dict[Id, int], findings: Findings
) -> tuple[Array, list[Id], Array, Array, list[Any]]:
    """Each one's record (−1 for none), category id, box, crowd flag and segmentation.

    They are parsed a chunk at a time, and each text gives way to its segmentation, to keep memory
    low.
    """
    owners, boxes = np.empty(len(texts), np.int64), np.empty((len(texts), 4))
    crowds, used = np.empty(len(texts), bool), list[Id]()
    for start in range(0, len(texts), _CHUNK):
        span = slice(start, start + _CHUNK)
        chunk = [_annotation(text, n, findings) for n, text in enumerate(texts[span], start)]
        owners[span] = _look_up(image_rows, [each.image_id for each in chunk], -2)
        for n in np.flatnonzero(owners[span] == -2):
            if chunk[n] is not _UNREADABLE:
                detail = f"image_id {chunk[n].image_id!r}"
                findings.add(Kind.UNKNOWN_IMAGE, f"annotations[{start + n}]", detail)
        corners = chain.from_iterable([each.bbox for each in chunk])
        boxes[span] = np.fromiter(corners, float, 4 * len(chunk)).reshape(-1, 4)
        crowds[span] = [bool(each.iscrowd) for each in chunk]
        used += [each.category_id for each in chunk]
        outlines = [each.segmentation for each in chunk]
        texts[span] = [None if _NOTHING.fullmatch(text) else text for text in outlines]
    boxes[:, 2:] += boxes[:, :2] - 1
    return owners.clip(-1), used, boxes, crowds, texts


def _annotation(text: msgspec.Raw, index: int, findings: Findings) -> _Annotation:
    try:
        return _ANNOTATIONS.decode(text)
    except (msgspec.ValidationError, UnicodeError) as error:
        detail = f"{error}. It needs image_id, category_id and bbox [x, y, width, height]"
        findings.add(Kind.UNREADABLE, f"annotations[{index}]", detail)
        return _UNREADABLE


def _parse(path: PathLike) -> _File:
    data = files.read_bytes(path, limits.ANNOTATION_BYTES)
    try:
        if (encoding := json.detect_encoding(data)) != "utf-8":  # msgspec reads nothing else
            data = data.decode(encoding).encode()
        return msgspec.json.decode(data, type=_File, strict=False)
    except UnicodeError as error:
        raise DataError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from error
    except RecursionError as error:
        raise DataError(f"{path} is nested too deeply to be a COCO file. Check it.") from error
    except msgspec.ValidationError as error:
        raise DataError(
            f"{path} is not a COCO detection file: {error}. "
            "It needs lists of `images`, `categories` and `annotations`."
        ) from error
    except msgspec.DecodeError as error:
        at = int(found[1]) if (found := re.search(r"byte (\d+)", str(error))) else len(data)
        line, near = data.count(b"\n", 0, at) + 1, data[max(at - 60, 0) : at + 20]
        raise DataError(
            f"{path} is not valid JSON at line {line}, near {near.decode(errors='replace')!r}: "
            f"{error}. Correct it there, or export it again."
        ) from error


def _plain_id(value: Id) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _by_id(path: PathLike, section: str, ids: list[Id], values: Sequence[int]) -> dict[Id, int]:
    """Finds an id whether it is referred to as 7 or as "7"."""
    table: dict[Id, int] = {}
    for key, value in zip(ids, values):
        text = str(_plain_id(key))
        if text in table:
            raise DataError(f"{path} has two {section} with the id {key!r}. Give each its own.")
        table[key] = table[text] = value
    return table


def _look_up(table: dict[Id, int], keys: list[Id], missing: int) -> list[int]:
    try:
        return list(map(table.__getitem__, keys))
    except KeyError:
        return [table.get(str(_plain_id(key)), missing) for key in keys]


def _classes(
    path: PathLike, categories: list[_Category], used: set[Id], wanted: Sequence[str] | None
) -> tuple[list[str], list[Any], dict[Id, int]]:
    """The names, each class's category id, and each category id's class."""
    used_texts = {str(_plain_id(each)) for each in used}

    def is_class(category: _Category) -> bool:
        # Roboflow's category 0 is the parent of the others. An unused 0 of any other kind is a
        # class, or the numbers would shift between a training and a validation file.
        parent = str(category.id) == "0" and any(
            other.supercategory == category.name for other in categories if other is not category
        )
        background = parent or assemble.is_background(str(category.name))
        return str(_plain_id(category.id)) in used_texts or not background

    def order(category: _Category) -> tuple[int, int, str]:
        text = str(_plain_id(category.id))
        return (0, int(text), "") if re.fullmatch(r"-?\d{1,99}", text) else (1, 0, text)

    real = sorted(filter(is_class, categories), key=order)
    own = [assemble.plain_name(category.name) for category in real]
    names, numbers = [BACKGROUND, *own], list(range(1, len(real) + 1))
    if wanted is not None:
        names = assemble.class_list(wanted)
        numbers = [names.index(name, 1) if name in names[1:] else -1 for name in own]
    ids = {number: _plain_id(category.id) for number, category in zip(numbers, real)}
    table = _by_id(path, "categories", [category.id for category in real], numbers)
    return names, [ids.get(number) for number in range(len(names))], table


def _image_paths(annotations: Path, folder: PathLike | None, images: list[_Image]) -> list[str]:
    """Takes the folder, and the reading of `file_name`, under which the most files exist."""
    urls = ["/".join((image.coco_url or "").split("/")[-2:]) for image in images]
    written = [image.file_name.replace("\\", "/") or url for image, url in zip(images, urls)]
    if "" in written:
        raise DataError(
            f"{annotations}: images[{written.index('')}] has no file_name. Give it one."
        )
    readings = [written]
    for names in (urls, *([name.rpartition("/")[2] for name in each] for each in (written, urls))):
        if all(names) and len(set(names)) == len(set(written)):  # or two images would become one
            readings.append(names)
    step = len(images) // _PATHS_TRIED + 1
    folders = (
        _usual_folders(annotations.absolute()) if folder is None else [Path(folder).absolute()]
    )
    root, names = max(
        ((root, names) for root in folders for names in readings),
        key=lambda pair: sum(os.path.isfile(pair[0] / name) for name in pair[1][::step]),
    )
    prefix = os.path.join(root, "")
    return [name if name.startswith("/") else prefix + name for name in names]


def _usual_folders(annotations: Path) -> list[Path]:
    beside, above = annotations.parent, annotations.parent.parent
    splits = dict.fromkeys([annotations.stem.partition("_")[2], annotations.stem, ""])
    folders = [
        base / inner / split
        for split in splits
        if split
        for base in (beside, above)
        for inner in ("images", "")
    ]
    folders += [beside, beside / "images", beside / "data", above / "images", above]
    return [beside, *(folder for folder in folders if folder != beside and os.path.isdir(folder))]
