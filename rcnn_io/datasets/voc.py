"""A VOCdevkit, one of its years, or any folder of VOC XML files and images."""

from __future__ import annotations

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from rcnn_io.datasets import assemble, voc_xml
from rcnn_io.datasets.findings import Findings, Kind
from rcnn_io.errors import DataError
from rcnn_io.roidb import BACKGROUND, Roidb
from rcnn_io.types import PathLike

_IMAGE_SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".png",
    ".bmp",
    ".tif",
    ".tiff",
    ".webp",
    ".jfif",
    ".ppm",
    ".gif",
)
_XML_FOLDERS = ("annotations", "annotation", "labels", "xmls", "xml")
_IMAGE_FOLDERS = ("jpegimages", "images", "imgs", "img")


def load_voc(
    root: PathLike,
    image_set: str | None = None,
    *,
    images: PathLike | None = None,
    classes: Sequence[str] | None = None,
    one_based: bool = True,
    difficult: bool = False,
    on_error: str = "raise",
) -> Roidb:
    """The images of a list such as "trainval" or "2007_trainval+2012_trainval", or all of them.

    Classes are numbered from 1 in alphabetical order, or in that of `classes`. Difficult objects
    become `ignore_boxes`, unless `difficult` is set.
    """
    findings = Findings()
    roidb = read_voc(root, image_set, images, classes, findings, one_based, difficult)
    findings.report(root, on_error)
    return roidb


def read_voc(
    root: PathLike,
    image_set: str | None,
    images: PathLike | None,
    classes: Sequence[str] | None,
    findings: Findings,
    one_based: bool = True,
    difficult: bool = False,
) -> Roidb:
    top, folders = Path(root).absolute(), _Folders()
    if not top.is_dir():
        raise DataError(f"{root} is not a folder. Give the one that holds the XML files.")
    if image_set is None:
        paths = sorted(folders.all_xml(top))
    else:
        paths = [
            xml for name in image_set.split("+") for xml in _listed(top, name, folders, findings)
        ]
    if not paths and not findings.by_kind:
        raise DataError(f"{root} has no XML files{f' in {image_set}' * bool(image_set)}. Check it.")
    entries = []
    for xml in findings.progress(paths):
        if (annotation := voc_xml.read_annotation(xml, findings)) is None:
            continue
        base, inner = _split(xml)
        places = [xml.parent, *(folders.child(base, name) / inner for name in _IMAGE_FOLDERS), base]
        if images is not None:
            places = [Path(images).absolute() / inner, Path(images).absolute()]
        candidates = folders.images(places, xml.stem, annotation.file_name)
        if len(candidates) > 1:
            either = " or ".join(path.name for path in candidates)
            findings.add(Kind.UNREADABLE, xml, f"its image may be {either}. Name it in <filename>.")
            continue
        usual = next((place for place in places[images is None :] if place.is_dir()), places[0])
        image = candidates[0] if candidates else usual / f"{xml.stem}.jpg"
        png = folders.child(folders.child(base, "segmentationobject") / inner, f"{xml.stem}.png")
        record = {"image": str(image), "image_id": (inner / xml.stem).as_posix()}
        entries.append(voc_xml.Entry(xml, annotation, record, str(png) if png.exists() else None))
    seen = {each.name for entry in entries for each in entry.annotation.objects}
    names = [BACKGROUND, *sorted(seen)] if classes is None else assemble.class_list(classes)
    numbers = {name: number for number, name in enumerate(names) if number}
    columns = voc_xml.to_columns(
        entries, numbers, one_based, difficult, Kind.UNKNOWN_CLASS, findings
    )
    return Roidb(columns, names)


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).lower()


class _Folders:
    """Finds files whatever their letter case, and lists each folder once."""

    def __init__(self) -> None:
        self._stems: dict[Path, dict[str, list[str]]] = {}

    def with_stem(self, folder: Path, stem: str) -> list[str]:
        if folder not in self._stems:
            self._stems[folder] = defaultdict(list)
            for name in sorted(os.listdir(folder)) if os.path.isdir(folder) else ():
                self._stems[folder][_key(os.path.splitext(name)[0])].append(name)
        return self._stems[folder].get(_key(stem), [])

    def child(self, folder: Path, name: str) -> Path:
        names = self.with_stem(folder, os.path.splitext(name)[0])
        alike = (each for each in names if _key(each) == _key(name))
        return folder / (name if name in names else next(alike, name))

    def images(self, places: list[Path], stem: str, file_name: str) -> list[Path]:
        """The XML's own name comes first, because <filename> goes stale when files are renamed."""
        for wanted in (stem, os.path.splitext(stem)[0], os.path.splitext(file_name)[0]):
            for place in places:
                names = [
                    n for n in self.with_stem(place, wanted) if _key(n).endswith(_IMAGE_SUFFIXES)
                ]
                names = [n for n in names if os.path.splitext(n)[0] == wanted] or names
                if names:
                    return [place / n for n in ([file_name] if file_name in names else names)]
        return []

    def all_xml(self, top: Path) -> Iterator[Path]:
        annotations = self.child(top, "annotations")
        for folder, inner, names in os.walk(annotations if annotations.is_dir() else top):
            inner[:] = [name for name in inner if not name.startswith((".", "__MACOSX"))]
            shown = (name for name in names if not name.startswith("."))
            yield from (Path(folder, name) for name in shown if name.lower().endswith(".xml"))


def _split(xml: Path) -> tuple[Path, Path]:
    """The folder that holds the XML folder, and the file's subfolder in that."""
    for folder in list(xml.parents)[:3]:
        if folder.name.lower() in _XML_FOLDERS:
            return folder.parent, xml.parent.relative_to(folder)
    return xml.parent, Path()


def _listed(top: Path, name: str, folders: _Folders, findings: Findings) -> Iterator[Path]:
    base, path = _find_list(top, name.strip(), folders)
    annotations = next((p for n in _XML_FOLDERS if (p := folders.child(base, n)).is_dir()), base)
    for number, line in voc_xml.read_list(path):
        xml = folders.child(annotations, f"{line}.xml")
        marked = re.fullmatch(r"(.+?)\s+(-1|0|1)", line)  # the lists of one class
        if marked and not xml.exists():
            line = marked[1]
            if marked[2] == "-1":
                findings.add(Kind.NOT_IN_CLASS, f"{path}, line {number}")
                continue
        if not xml.exists():
            named = Path(line)
            stem = named.stem if named.suffix.lower() in (*_IMAGE_SUFFIXES, ".xml") else named.name
            inner = annotations / named.parent
            xml = folders.child(inner if inner.is_dir() else annotations, f"{stem}.xml")
        yield xml


def _find_list(top: Path, name: str, folders: _Folders) -> tuple[Path, Path]:
    year, _, split = name.partition("_")
    years = [(folders.child(devkit, f"VOC{year}"), split) for devkit in (top, top.parent)]
    options = [
        (base, folders.child(folders.child(folders.child(base, "ImageSets"), task), f"{stem}.txt"))
        for base, stem in [(top, name), *years]
        for task in ("Main", "Segmentation", "")
    ]
    for base, path in [*options, (top, top / f"{name}.txt"), (top, top / name), (top, Path(name))]:
        if path.is_file():
            return base, path
    lists = [*top.glob("ImageSets/Main/*.txt"), *top.glob("VOC*/ImageSets/Main/*.txt")]
    known = {
        f"{path.parents[2].name[3:]}_" * (path.parents[2] != top) + path.stem
        for path in lists
        if "_" not in path.stem
    }
    raise DataError(
        f"{top} has no image set {name!r}. Choose from {sorted(known)}, "
        "or leave it out to load all."
    )
