"""A roidb and its files in one RecordIO file. docs/formats.md describes it.

Version 1 must always load.
"""

from __future__ import annotations

import os
import struct
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, Optional, Union

import msgspec
import numpy as np

from rcnn_io import files, limits
from rcnn_io.datasets import recordio
from rcnn_io.datasets.findings import Progress
from rcnn_io.errors import DataError
from rcnn_io.roidb import Columns, Roidb, columns_of
from rcnn_io.types import PathLike, Record, Records

VERSION = 1
_SIGNATURE = b"rcnn_io\0"
_IMAGE_HEADER = struct.Struct("<IfQQ")  # MXNet's IRHeader: flag, label, id, id2
_CONTENTS = struct.Struct("<8sIQ")  # signature, version, where the annotations start
_CHUNK = 2**26
_COLUMN_KEYS = ("height", "width", "boxes", "gt_classes", "flipped")
_FILE_KEYS = ("image", "cache_seg_inst", "png")


class _Record(msgspec.Struct, gc=False):
    height: int
    width: int
    flipped: bool
    boxes: bytes
    classes: bytes
    segmentation: Optional[list[msgspec.Raw]]
    keys: dict[str, Any]


class _Annotations(msgspec.Struct):
    classes: list[str]
    category_ids: list[Union[int, float, str, None]]
    files: list[tuple[str, int, int, int]]  # name, offset, length, CRC-32
    clips: list[list[int]]
    records: list[_Record]


@dataclass(frozen=True)
class PackedFile:
    """Opens the pack for each read, so it has no position to share and no handle to leak."""

    pack: str
    original: str
    offset: int
    length: int
    crc: int

    @property
    def name(self) -> str:
        return f"{self.pack}/{self.original}"

    def read_bytes(self) -> bytes:
        with open(self.pack, "rb", buffering=0) as file:
            framed = os.pread(file.fileno(), min(self.length, 2 * limits.IMAGE_BYTES), self.offset)
        try:
            data = recordio.read(framed)[0][_IMAGE_HEADER.size :]
            if zlib.crc32(data) != self.crc:
                raise ValueError("its checksum is wrong")
        except ValueError as error:
            raise _damaged(self.name, error) from error
        return data


@dataclass(frozen=True)
class PackedClip:
    """Stands in for a record's `pattern`."""

    frames: tuple[PackedFile, ...] = field(repr=False)

    def __mod__(self, frame: int) -> PackedFile:
        return self.frames[frame]


def is_packed(path: PathLike) -> bool:
    try:
        with open(path, "rb") as file:
            return file.read(4) == recordio.MAGIC
    except OSError as error:
        raise files.unreadable(path, error) from error


def pack_roidb(roidb: Records, path: PathLike, *, progress: Progress = iter) -> None:
    """Writes the roidb, its images as they are, its masks and its clips to `path` and its .idx.

    The .rec appears last, by a rename, and loads without the .idx: it is whole, or it is not there.
    """
    source, target = Roidb(roidb), Path(path)
    index = target.with_suffix(".idx")
    if target.suffix != ".rec":
        raise DataError(f"{path} must end in .rec, so that its index can go beside it")
    drafts = [each.with_name(f".{each.name}.{os.getpid()}.partial") for each in (target, index)]
    try:
        with open(drafts[0], "wb") as file:
            offsets = _Writer(file).write(source, progress)
            file.flush()
            os.fsync(file.fileno())
        drafts[1].write_text("".join(f"{key}\t{offset}\n" for key, offset in enumerate(offsets)))
        index.unlink(missing_ok=True)  # an old index must never describe the new file
        drafts[0].replace(target)
        drafts[1].replace(index)
    finally:
        for draft in drafts:
            draft.unlink(missing_ok=True)


class _Writer:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._offsets: list[int] = []
        self._annotations = _Annotations([], [], [], [], [])
        self._files: dict[Any, int] = {}
        self._clips: dict[Any, int] = {}

    def write(self, roidb: Roidb, progress: Progress) -> list[int]:
        columns, annotations = columns_of(roidb), self._annotations
        annotations.classes, annotations.category_ids = [*roidb.classes], [*roidb.category_ids]
        self._add(_CONTENTS.pack(_SIGNATURE, 0, 0))
        for row in progress(list(range(len(columns)))):
            try:
                annotations.records.append(self._record(columns, row))
            except (DataError, KeyError, TypeError) as error:
                raise DataError(f"{columns.describe(row)} cannot be packed: {error}") from error
        text, start = zlib.compress(msgspec.json.encode(annotations), 1), self._file.tell()
        for at in range(0, len(text), _CHUNK):
            self._add(text[at : at + _CHUNK])
        self._file.seek(0)
        contents = _CONTENTS.pack(_SIGNATURE, VERSION, start)
        recordio.write(self._file, _IMAGE_HEADER.pack(0, 0, 0, 0) + contents)
        return self._offsets

    def _add(self, data: bytes) -> None:
        if len(data) + _IMAGE_HEADER.size > recordio.LARGEST:
            raise DataError("a file is over RecordIO's limit of 512 MiB")
        self._offsets.append(self._file.tell())
        recordio.write(self._file, _IMAGE_HEADER.pack(0, 0, len(self._offsets) - 1, 0) + data)

    def _record(self, columns: Columns, row: int) -> _Record:
        record, span = columns.rest[row], columns.span(row)
        keys = {key: record[key] for key in record if key not in _COLUMN_KEYS}
        outlines = keys.get("segmentation")
        as_text = outlines is not None and all(isinstance(each, msgspec.Raw) for each in outlines)
        if as_text:
            del keys["segmentation"]
        clip = {} if keys.get("pattern") is None else {"pattern": {"$clip": self._clip(record)}}
        return _Record(
            int(columns.heights[row]),
            int(columns.widths[row]),
            bool(columns.flipped[row]),
            columns.boxes[span].astype("<f4").tobytes(),
            columns.classes[span].astype("<i4").tobytes(),
            outlines if as_text else None,
            {key: clip.get(key) or self._value(value, key) for key, value in keys.items()},
        )

    def _stored(self, source: Any) -> int:
        key = os.fsdecode(source) if files.is_path(source) else id(source)
        if key not in self._files:
            self._files[key] = len(self._files)
            self._add(data := files.read_bytes(source))
            name, start = files.name_of(source).rpartition("/")[2], self._offsets[-1]
            name = name.encode(errors="backslashreplace").decode()
            self._annotations.files.append(
                (name, start, self._file.tell() - start, zlib.crc32(data))
            )
        return self._files[key]

    def _clip(self, record: Record) -> int:
        pattern, length = record["pattern"], int(record["frame_seg_len"])
        if (pattern, length) not in self._clips:
            self._clips[pattern, length] = len(self._clips)
            self._annotations.clips.append([self._stored(pattern % n) for n in range(length)])
        return self._clips[pattern, length]

    def _value(self, value: Any, key: str = "") -> Any:
        if key in _FILE_KEYS and value is not None:
            return {"$file": self._stored(value)}
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            return {"$array": [value.dtype.str, value.shape, value.tobytes()]}
        if isinstance(value, Mapping):
            return {"$dict": [[self._value(k), self._value(v, k)] for k, v in value.items()]}
        if isinstance(value, (list, tuple, np.ndarray)):
            return [self._value(item) for item in value]
        if isinstance(value, np.generic):
            return self._value(value.item())
        if isinstance(value, bytes):
            return {"$bytes": value}
        if isinstance(value, msgspec.Raw):
            return self._value(msgspec.json.decode(value))
        if value is None or isinstance(value, (str, int, float)):
            return value
        raise DataError(f"it holds a {type(value).__name__}. Keep to plain data and NumPy arrays.")


def read_packed(path: PathLike) -> Roidb:
    pack = os.path.abspath(path)
    try:
        annotations = msgspec.json.decode(_annotation_text(pack), type=_Annotations)
        return _to_roidb(pack, annotations)
    except DataError:
        raise
    except (
        ValueError,
        TypeError,
        LookupError,
        OSError,
        RecursionError,
        zlib.error,
        msgspec.DecodeError,
    ) as error:
        raise _damaged(pack, error) from error


def _damaged(name: str, error: Exception) -> DataError:
    return DataError(f"{name} is damaged or incomplete: {error}. Copy or pack it again.")


def _annotation_text(pack: str) -> bytes:
    with open(pack, "rb") as file:
        first = file.read(8 + _IMAGE_HEADER.size + _CONTENTS.size)[8 + _IMAGE_HEADER.size :]
        if len(first) < _CONTENTS.size or not first.startswith(_SIGNATURE):
            raise DataError(
                f"{pack} is RecordIO, but not a packed roidb. Make one with `rcnn-io pack`."
            )
        _, version, start = _CONTENTS.unpack(first)
        if version > VERSION:
            raise DataError(
                f"{pack} has format version {version}, from a later release. Upgrade rcnn_io."
            )
        if version == 0:
            raise ValueError("packing was interrupted")
        file.seek(start)
        framed = file.read(min(os.fstat(file.fileno()).st_size, limits.ANNOTATION_BYTES))
    unpacker, pieces, at = zlib.decompressobj(), list[bytes](), 0
    while not unpacker.eof:
        payload, at = recordio.read(framed, at)
        room = limits.ANNOTATION_BYTES + 1 - sum(map(len, pieces))
        pieces.append(unpacker.decompress(payload[_IMAGE_HEADER.size :], room))
        if len(pieces[-1]) == room:
            raise ValueError(f"its annotations are over {limits.ANNOTATION_BYTES:,} bytes")
    return b"".join(pieces)


def _to_roidb(pack: str, annotations: _Annotations) -> Roidb:
    stored = [PackedFile(pack, *entry) for entry in annotations.files]
    clips = [PackedClip(tuple(stored[n] for n in clip)) for clip in annotations.clips]

    def restore(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(restore, value))
        if not isinstance(value, dict):
            return value
        ((tag, content),) = value.items()
        if tag == "$array":
            data = msgspec.convert(content[2], bytearray)
            return np.frombuffer(data, content[0]).reshape(content[1])
        if tag == "$dict":
            return {restore(key): restore(item) for key, item in content}
        if tag == "$bytes":
            return msgspec.convert(content, bytes)
        return stored[content] if tag == "$file" else clips[content]

    records = []
    for each in annotations.records:
        record = {key: restore(value) for key, value in each.keys.items()}
        if each.segmentation is not None:
            record["segmentation"] = each.segmentation
        boxes, classes = np.frombuffer(each.boxes, "<f4"), np.frombuffer(each.classes, "<i4")
        values = (each.height, each.width, boxes.reshape(-1, 4), classes, each.flipped)
        records.append({**record, **dict(zip(_COLUMN_KEYS, values))})
    return Roidb(records, annotations.classes, annotations.category_ids)  # type: ignore[arg-type]
