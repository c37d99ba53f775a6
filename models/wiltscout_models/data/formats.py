"""Label files: YOLO, Pascal VOC, Labelme and COCO. Each fault is noted, and reading goes on."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import shapely
import yaml
from lxml import etree
from pydantic_core import from_json

from wiltscout.errors import InputError

MAX_OVERHANG = 0.5  # of a label's box, outside its picture

Size = tuple[int, int]


@dataclass(frozen=True)
class Mark:
    """One label's outline in pixels, counted from the picture's top-left corner."""

    label: str
    outline: shapely.Geometry


@dataclass
class LabelReader:
    names: list[str]  # what YOLO's class numbers stand for
    faults: list[str] = field(default_factory=list)

    @contextmanager
    def noting(self, where: object) -> Iterator[None]:
        try:
            yield
        except KeyError as error:
            self.faults.append(f"{where}: {error} is missing")
        except (ValueError, TypeError, AttributeError, IndexError, etree.XMLSyntaxError) as error:
            self.faults.append(f"{where}: {error}")

    def read(self, path: Path, size: Size) -> list[Mark]:
        """The labels of one picture of this size. A fault of the whole file is raised."""
        reader = {".txt": self._yolo, ".xml": self._voc, ".json": self._labelme}
        return list(reader[path.suffix.lower()](path, size))

    def _yolo(self, path: Path, size: Size) -> Iterator[Mark]:
        for number, line in enumerate(path.read_text("utf-8-sig").splitlines(), 1):
            if not (fields := line.split()):
                continue
            with self.noting(f"{path}:{number}"):
                if len(fields) < 5 or len(fields) % 2 == 0:
                    raise ValueError("expected 'class x y width height', or a class and a polygon")
                index, *values = map(float, fields)
                if index not in range(len(self.names)):
                    raise ValueError(f"class {fields[0]} is not among those in classes.txt")
                points = np.reshape(values, (-1, 2))
                if not (np.abs(points) <= 1.5).all():
                    raise ValueError("positions must be shares of the picture, from 0 to 1")
                if len(points) == 2:
                    points = points[0] + np.outer([-0.5, 0.5], points[1])
                yield _mark(self.names[int(index)], points * size, size)

    def _voc(self, path: Path, size: Size) -> Iterator[Mark]:
        root = etree.fromstring(path.read_bytes(), etree.XMLParser(resolve_entities=False))
        _check_size(root.findtext("size/width"), root.findtext("size/height"), size)
        for item in root.iterfind("object"):
            with self.noting(f"{path}:{item.sourceline}"):
                tags = ("name", "bndbox/xmin", "bndbox/ymin", "bndbox/xmax", "bndbox/ymax")
                texts = [(item.findtext(tag) or "").strip() for tag in tags]
                if not all(texts):
                    raise KeyError(tags[texts.index("")])
                yield _mark(texts[0], np.reshape([float(t) for t in texts[1:]], (2, 2)), size)

    def _labelme(self, path: Path, size: Size) -> Iterator[Mark]:
        saved = _json_of(path)
        _check_size(saved.get("imageWidth"), saved.get("imageHeight"), size)
        for number, shape in enumerate(saved["shapes"], 1):
            with self.noting(f"{path}: shape {number}"):
                kind, points = (
                    shape.get("shape_type") or "polygon",
                    np.array(shape["points"], float),
                )
                if kind == "rectangle":  # dragged from any corner
                    points = np.array([points.min(axis=0), points.max(axis=0)])
                elif kind == "circle":
                    disc = shapely.Point(points[0]).buffer(math.dist(*points))
                    points = shapely.get_coordinates(disc)
                elif kind != "polygon":
                    raise ValueError(f"{kind!r} is not a rectangle, circle or polygon")
                yield _mark(str(shape["label"] or ""), points, size)

    def coco(self, entry: "CocoPicture", size: Size, outlines: bool) -> list[Mark]:
        marks = []
        _check_size(entry.image.get("width"), entry.image.get("height"), size)
        for item in entry.annotations:
            with self.noting(f"{entry.path}: annotation {item.get('id')}"):
                if item.get("category_id") not in entry.categories:
                    raise ValueError("its category is not among the file's categories")
                label = entry.categories[item["category_id"]]
                rings = item.get("segmentation") if outlines else None
                if isinstance(rings, dict):
                    raise ValueError("run-length masks are not read: export polygons")
                if rings:
                    marks += [_mark(label, np.reshape(ring, (-1, 2)), size) for ring in rings]
                elif not item.get("iscrowd"):
                    corners = np.array(item["bbox"], float).reshape(2, 2).cumsum(axis=0)
                    marks.append(_mark(label, corners, size))
        return marks


@dataclass(frozen=True)
class CocoPicture:
    path: Path  # of the JSON file
    image: dict[str, Any]
    annotations: list[dict[str, Any]]
    categories: dict[object, str]

    @property
    def stated(self) -> PureWindowsPath:
        """Where the picture was when it was labelled, with either kind of slash."""
        return PureWindowsPath(self.image["file_name"])

    def fit(self, picture: Path) -> int:
        """How many parts of the stated path agree with this one's, counting from the name up."""
        agreed = map(str.__eq__, self.stated.parts[::-1], picture.parts[::-1])
        return sum(takewhile(bool, agreed))


def _json_of(path: Path) -> Any:
    """This parser stops at 200 levels of nesting. Python's own limit depends on its version."""
    data = path.read_bytes()
    return from_json(data.decode(json.detect_encoding(data)))


def coco_pictures(path: Path) -> Iterator[CocoPicture]:
    """Nothing, if the JSON file is of another kind."""
    saved = _json_of(path)
    if not isinstance(saved, dict) or "images" not in saved:
        return
    categories = {category["id"]: category["name"] for category in saved["categories"]}
    by_image = defaultdict(list)
    for annotation in saved["annotations"]:
        by_image[annotation["image_id"]].append(annotation)
    for image in saved["images"]:
        yield CocoPicture(path, image, by_image[image["id"]], categories)


def class_names(candidates: Iterable[Path]) -> list[str]:
    """From the first of these files that lists them: one to a line, or `names` in YAML."""
    for path in filter(Path.is_file, candidates):
        try:
            text = path.read_text("utf-8-sig")
            if path.suffix not in (".yaml", ".yml"):
                return [name for line in text.splitlines() if (name := line.strip())]
            names = yaml.load(text, yaml.BaseLoader).get("names")
            if isinstance(names, dict):
                names = [names[str(index)] for index in range(len(names))]
        except (ValueError, KeyError, AttributeError, RecursionError, yaml.YAMLError) as error:
            raise InputError(f"Cannot read the class names in {path}: {error}.") from error
        if names:
            return [str(name) for name in names]
    return []


def _check_size(width: Any, height: Any, size: Size) -> None:
    stated = int(float(width or 0)), int(float(height or 0))
    if all(stated) and stated != size:
        raise ValueError(
            "it was drawn on {} × {} pixels, but the picture has {} × {}".format(*stated, *size)
        )


def _mark(label: str, points: np.ndarray, size: Size) -> Mark:
    """Two points are a box's corners, and more are a polygon."""
    if not np.isfinite(points).all():
        raise ValueError("a position is not a number")
    low, high = points if len(points) == 2 else (points.min(axis=0), points.max(axis=0))
    if (high <= low).any():
        raise ValueError("the box has no width or no height")
    shown = (high.clip(0, size) - low.clip(0, size)).prod() / (high - low).prod()
    if shown < (1 - MAX_OVERHANG) ** 2:
        raise ValueError("the box lies outside the picture")
    if not label.strip():
        raise ValueError("the class has no name")
    outline = shapely.box(*low, *high) if len(points) == 2 else shapely.Polygon(points)
    return Mark(label.strip(), outline)
