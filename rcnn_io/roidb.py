"""`Roidb`: records in columns, so that a million of them are checked and shuffled at once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, overload

import msgspec
import numpy as np

from rcnn_io import boxes as box_ops
from rcnn_io import files, limits
from rcnn_io.errors import DataError
from rcnn_io.types import Array, Record, Records

BACKGROUND = "__background__"
_NO_BOXES, _NO_CLASSES = np.empty((0, 4), np.float32), np.empty(0, np.int32)


@dataclass(frozen=True)
class Columns:
    """Record i owns rows starts[i] to starts[i + 1] of `boxes` and `classes`.

    `rest` holds each record's other keys. Where one of them is also a column, the column wins.
    """

    rest: list[Record]
    heights: Array
    widths: Array
    flipped: Array
    starts: Array
    boxes: Array
    classes: Array

    def __len__(self) -> int:
        return len(self.rest)

    def span(self, row: int) -> slice:
        return slice(self.starts[row], self.starts[row + 1])

    def owners(self) -> Array:
        """The record of each box."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    def count(self, chosen: Array) -> Array:
        """How many of the `chosen` boxes each record has."""
        return np.diff(starts_of(chosen)[self.starts])

    def describe(self, row: int) -> str:
        return f"record {row} ({files.name_of(self.rest[row]['image'])})"

    def take(self, rows: Array) -> Columns:
        counts = np.diff(self.starts)[rows]
        starts = starts_of(counts)
        picked = np.repeat(self.starts[rows] - starts[:-1], counts) + np.arange(starts[-1])
        return Columns(
            [self.rest[row] for row in rows.tolist()],
            self.heights[rows],
            self.widths[rows],
            self.flipped[rows],
            starts,
            self.boxes[picked],
            self.classes[picked],
        )

    def join(self, other: Columns) -> Columns:
        def both(name: str) -> Any:
            return np.concatenate([getattr(self, name), getattr(other, name)])

        return Columns(
            self.rest + other.rest,
            both("heights"),
            both("widths"),
            both("flipped"),
            np.concatenate([self.starts, other.starts[1:] + self.starts[-1]]),
            both("boxes"),
            both("classes"),
        )


class Roidb(Sequence[dict[str, Any]]):
    """An immutable sequence of records. Indexing gives a new dict; slicing and `+` give a Roidb.

    `classes` holds the names, background first. `category_ids[c]` is the annotation file's id of
    class c, and None for the background. Both are empty where the source has none.
    """

    def __init__(
        self,
        records: Iterable[Record] | Columns = (),
        classes: Sequence[str] = (),
        category_ids: Sequence[int | str | None] = (),
    ) -> None:
        if isinstance(records, Roidb):
            classes, category_ids = classes or records.classes, category_ids or records.category_ids
        self._columns = columns_of(records)
        self.classes: tuple[str, ...] = tuple(classes)
        self.category_ids: tuple[int | str | None, ...] = tuple(category_ids)

    def __len__(self) -> int:
        return len(self._columns)

    @overload
    def __getitem__(self, index: int) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, index: slice | Sequence[int] | Array) -> Roidb: ...
    def __getitem__(self, index: Any) -> dict[str, Any] | Roidb:
        columns = self._columns
        if not isinstance(index, (int, np.integer)):
            return self._with(columns.take(np.arange(len(self))[index]))
        row = range(len(self))[index]
        record = {
            **columns.rest[row],
            "height": int(columns.heights[row]),
            "width": int(columns.widths[row]),
            "boxes": columns.boxes[columns.span(row)].copy(),
            "gt_classes": columns.classes[columns.span(row)].copy(),
            "flipped": bool(columns.flipped[row]),
        }
        if record.get("segmentation") is not None:
            record["segmentation"] = [parsed(entry) for entry in record["segmentation"]]
        return record

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (self[row] for row in range(len(self)))

    def __add__(self, records: Records) -> Roidb:
        other = Roidb(records)
        if self.classes and other.classes and self.classes != other.classes:
            raise DataError(
                f"The roidbs have different classes: {self.classes[1:]} and {other.classes[1:]}. "
                "Load both with the same classes= list."
            )
        ids = {part.category_ids for part in (self, other) if part.category_ids}
        joined = self._columns.join(other._columns)
        return Roidb(joined, self.classes or other.classes, ids.pop() if len(ids) == 1 else ())

    def __radd__(self, records: Records) -> Roidb:
        return Roidb(records) + self

    def __repr__(self) -> str:
        return f"<Roidb of {len(self)} records, {len(self._columns.boxes)} boxes>"

    def _with(self, columns: Columns) -> Roidb:
        return Roidb(columns, self.classes, self.category_ids)


def append_flipped(roidb: Records) -> Roidb:
    """The records, then each one's mirror image."""
    source = Roidb(roidb)
    columns = source._columns
    mirrored = replace(
        columns,
        rest=[_mirror_rest(columns, row) for row in range(len(columns))],
        flipped=~columns.flipped,
        boxes=box_ops.mirror(columns.boxes, columns.widths[columns.owners()]),
    )
    return source._with(columns.join(mirrored))


def filter_roidb(roidb: Records) -> Roidb:
    """The records that have at least one ground-truth box."""
    source = Roidb(roidb)
    return source[source._columns.count(source._columns.classes != 0) > 0]


def starts_of(counts: Any) -> Array:
    return np.asarray(np.concatenate([[0], np.cumsum(counts, dtype=np.int64)]))


def parsed(segmentation: Any) -> Any:
    """`load_coco` leaves each segmentation as JSON text until it is needed."""
    if isinstance(segmentation, msgspec.Raw):
        return msgspec.json.decode(segmentation)
    return segmentation


def ignore_boxes(record: Record) -> Array:
    return box_ops.as_rows("ignore_boxes", _or(record.get("ignore_boxes"), ()), 4)


def columns_of(records: Iterable[Record] | Columns) -> Columns:
    if isinstance(records, Columns):
        return records
    if isinstance(records, Roidb):
        return records._columns
    if files.is_path(records) or not isinstance(records, Iterable):
        raise DataError(
            f"A roidb is a list of records, not {records!r}. See load_coco and load_voc."
        )
    rest = list(records)
    try:
        return _gather(rest)
    except _MALFORMED:
        for row, record in enumerate(rest):
            _explain(row, record)
        raise


_MALFORMED = (AttributeError, KeyError, TypeError, ValueError)


def _or(value: Any, default: Any) -> Any:
    return default if value is None else value


def _gather(rest: list[Record]) -> Columns:
    sizes = np.array([[record[key] for record in rest] for key in ("height", "width")], np.float64)
    if not np.all((sizes >= 1) & (sizes < limits.COORDINATE) & (sizes == np.round(sizes))):
        raise ValueError("height and width must be whole numbers from 1")
    for kind in {type(record["image"]) for record in rest}:
        if not (issubclass(kind, (str, bytes)) or {"__fspath__", "read_bytes"} & set(dir(kind))):
            raise ValueError("image must be a path, or an object with read_bytes()")
    boxes = [record.get("boxes", _NO_BOXES) for record in rest]
    classes = [record.get("gt_classes", _NO_CLASSES) for record in rest]
    counts = list(map(len, boxes))
    if counts != list(map(len, classes)):
        raise ValueError("boxes and gt_classes must have one row for each object")
    all_boxes = np.concatenate([_NO_BOXES, *(rows for rows, n in zip(boxes, counts) if n)])
    all_classes = np.concatenate([_NO_CLASSES, *classes])
    if all_classes.dtype.kind not in "iuf" or np.any(all_classes != np.round(all_classes)):
        raise ValueError("gt_classes must be whole numbers")
    return Columns(
        rest,
        sizes[0].astype(np.int32),
        sizes[1].astype(np.int32),
        np.array([record.get("flipped", False) for record in rest], bool),
        starts_of(counts),
        all_boxes.astype(np.float32, copy=False),
        all_classes.astype(np.int32, copy=False),
    )


def _explain(row: int, record: Any) -> None:
    try:
        if np.shape(record.get("boxes", ()))[1:] not in ((), (4,)):
            raise ValueError(f"boxes must have the shape (G, 4), not {np.shape(record['boxes'])}")
        _gather([record])
    except _MALFORMED as error:
        if not hasattr(record, "keys"):
            raise DataError(f"record {row} is a {type(record).__name__}. Give a dict.") from None
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise DataError(
            f"record {row} ({files.name_of(record.get('image', 'no image'))}): {cause}. "
            "A record has image, height, width, boxes (G, 4) and gt_classes (G,)."
        ) from None


def _mirror_rest(columns: Columns, row: int) -> Record:
    record = columns.rest[row]
    changes: dict[str, Any] = {}
    if len(_or(record.get("ignore_boxes"), ())):
        mirrored = box_ops.mirror(ignore_boxes(record), columns.widths[row])
        changes["ignore_boxes"] = mirrored.astype(np.float32)
    if record.get("cache_seg_inst") is not None:
        # FCIS writes a second, mirrored file for a flipped record. Here the two share one file.
        changes["cache_seg_flipped"] = record.get("cache_seg_flipped", bool(columns.flipped[row]))
    return {**record, **changes} if changes else record
