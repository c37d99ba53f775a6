"""An orthophoto's crowns as trees. It is saved a row of windows at a time, and resumes there."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from datetime import datetime, time, timedelta, timezone
from functools import partial
from itertools import compress, groupby, product
from math import hypot
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from rasterio.features import shapes
from shapely.geometry import mapping, shape
from sqlite_utils import Database

from wiltscout.file_names import digest, digest_in, printable, stored_name
from wiltscout.finishing import finish
from wiltscout.flight import FRAME, SIGHTING, Flight, FlightLog, SightingKey, Tree
from wiltscout.geometry.dem import Dem
from wiltscout.inference.boxes import Boxes
from wiltscout.inference.detector import Detector
from wiltscout.locating.portraits import colour_in, portrait
from wiltscout.locating.trees import radius_m, tree_id
from wiltscout.photos.ahead import read_ahead
from wiltscout.photos.ortho.orthophoto import MARGIN_PX, Orthophoto, Window
from wiltscout.photos.photoscan import OnPicture
from wiltscout.store import records
from wiltscout.store.database import Store
from wiltscout.utc import iso

GEOREFERENCE_M = 3.0  # the 95% error of a mosaic made without ground control or RTK
SLACK_PX = 16  # two windows may centre one crown this far apart, so both look at their seam
SAME_CROWN = 0.45  # of the wider box
COVERAGE_CELL_PX = 16
UNDATED = "The orthophoto has no date, so no period holds its trees: scan it again with --taken."


class Disc(NamedTuple):
    """A crown that has been found, in the orthophoto's places."""

    place: np.ndarray
    width_px: float
    possible: bool


class OrthophotoScan:
    """One orthophoto's scan.

    `flight` is settled from the start if this model has scanned these bands before.
    """

    def __init__(
        self,
        path: Path,
        store: Store,
        detector: Detector,
        dem: Dem | None,
        canopy_m: float,
        bands: Sequence[int] | None = None,
        error_m: float = GEOREFERENCE_M,
        taken: datetime | None = None,
    ) -> None:
        model = detector.model
        self._store, self._detector, self._dem, self._error_m = store, detector, dem, error_m
        self._ortho = Orthophoto(path, model.card.gsd_m, detector.longest_px, bands)
        read = (*self._ortho.bands.rgb, self._ortho.bands.nir or 0)
        self.flight = Flight(
            kind="orthophoto",
            source=stored_name(path, f"{digest(path)}:{','.join(map(str, read))}"),
            folder=printable(path.resolve().parent),
            model=model.card,
            model_sha256=model.sha256,
            canopy_m=canopy_m,
        )
        self.identity = digest_in(self.flight.source), model.sha256
        for known in store.run(records.flights):
            if (
                digest_in(known.source),
                known.model_sha256,
            ) == self.identity and not known.withdrawn:
                self.flight = known
        self._stored = self.flight
        lon = float(self._ortho.lon_lat(self._ortho.size[None] / 2)[0, 0])
        seen_at = _utc(taken, lon) or self.flight.started_at or _utc(_dated(self._ortho.tags), lon)
        update: dict[str, object] = {"started_at": seen_at, "ended_at": seen_at}
        if dem:
            update["canopy_m"] = canopy_m
        self.flight = (
            self.flight.changed(**update).over(dem).warned("undated", None if seen_at else UNDATED)
        )
        self._crowns: dict[tuple[int, ...], list[Disc]] = defaultdict(list)
        self._count = 0
        for tree in store.run(partial(records.every_tree, flight=self.flight.id)):
            place = self._ortho.places(np.array([[tree.lon, tree.lat]]))[0]
            self._remember(Disc(place, (tree.crown_m or 0) / self._ortho.gsd_m, tree.possible))

    @property
    def _first_row(self) -> int:
        return self.flight.counts.get("frames", 0) // len(self._ortho.lefts)

    @property
    def windows_left(self) -> int:
        return (len(self._ortho.tops) - self._first_row) * len(self._ortho.lefts)

    def run(self, on_step: Callable[[], None], on_picture: OnPicture | None = None) -> Flight:
        ortho = self._ortho
        covered = shape(self.flight.coverage) if self.flight.coverage else shapely.Polygon()
        done = self._first_row * len(ortho.lefts)
        for row, detected in groupby(self._detected(), lambda pair: pair[0].row):
            trees, pictures, sightings, outlines = [], {}, [], []
            for window, every in detected:
                number, own = row * len(ortho.lefts) + window.column, self._own(window, every)
                boxes = every[own]
                for box, tree in zip(own.tolist(), self._trees(window, boxes), strict=True):
                    jpeg = portrait(window.picture, every.corners[box])
                    pictures[SightingKey(number, box)] = jpeg
                    trees.append(replace(tree, frame=number, box=box, colour=colour_in([jpeg])))
                sightings += _sightings(number, every)
                outlines.append(_outline(window))
                sure = boxes[boxes.confidence >= self.flight.model.confidence]
                if on_picture and len(sure):
                    on_picture(f"{ortho.path.stem}-{row}-{window.column}", window.picture, sure)
                for _ in range(done, done := number + 1):
                    on_step()
            strip = shapely.union_all(outlines).simplify(COVERAGE_CELL_PX).segmentize(4096)
            covered |= shapely.transform(
                strip, lambda places: ortho.lon_lat(places).round(8)
            ).buffer(0)
            trees = self._under_options(trees)
            self._save((row + 1) * len(ortho.lefts), covered, trees, pictures, sightings)
        return self.settle()

    def settle(self) -> Flight:
        """Once every window is read. Trees from an earlier run take this one's options too."""
        stored = self._store.run(partial(records.every_tree, flight=self.flight.id))
        pairs = zip(stored, self._under_options(stored), strict=True)
        changed = [new for old, new in pairs if new != old]
        if changed or not self.flight.settled or self.flight != self._stored:
            self.flight = self.flight.changed(settled=False)
            covered = shape(self.flight.coverage) if self.flight.coverage else shapely.Polygon()
            self._save(len(self._ortho.tops) * len(self._ortho.lefts), covered, changed, {}, [])
            self.flight = finish(self._store, self.flight)
        return self.flight

    def _under_options(self, trees: list[Tree]) -> list[Tree]:
        """With the date, the radius and, if there is a DEM, the altitude."""
        covariance = np.eye(2) * (self._error_m / radius_m(np.eye(2))) ** 2
        tops_m = np.array([tree.alt_msl_m for tree in trees], float)
        if self._dem and trees:
            lat, lon = np.array([(tree.lat, tree.lon) for tree in trees]).T
            tops_m = self._dem.alt_msl_m(lat, lon) + self.flight.canopy_m
        return [
            replace(
                tree,
                seen_at=self.flight.started_at,
                alt_msl_m=None if np.isnan(top_m) else top_m,
                error_m=radius_m(covariance, tree.crown_m or 0),
            )
            for tree, top_m in zip(trees, tops_m.tolist(), strict=True)
        ]

    def _detected(self) -> Iterator[tuple[Window, Boxes]]:
        with closing(read_ahead(self._ortho.windows(self._first_row))) as windows:
            jobs = ((window, window.picture, None) for window in windows)
            yield from self._detector.stream(jobs, self.flight.model.possible_confidence)

    def _own(self, window: Window, boxes: Boxes) -> np.ndarray:
        """Which are on pictured ground in this window's share, and not yet found by another."""
        ortho, size = self._ortho, np.array(window.picture.size)
        centres = boxes.centres
        inset = min(MARGIN_PX, self._detector.longest_px // 6) - SLACK_PX
        is_own = (centres >= inset) | (window.origin == 0)
        is_own &= (centres <= size - inset) | (window.origin + size == ortho.size)
        x, y = (centres.clip(0, size - 1) * window.is_shown.shape[::-1] / size).astype(int).T
        own = np.flatnonzero(is_own.all(axis=1) & window.is_shown[y, x])
        is_possible = (boxes.confidence < self.flight.model.confidence).tolist()
        crowns = [
            Disc(_centre(corners) + window.origin, _width(corners), is_possible[box])
            for box, corners in zip(own, boxes.corners[own], strict=True)
        ]
        is_new = np.array([not self._is_known(crown) for crown in crowns], bool)
        for crown in compress(crowns, is_new):
            self._remember(crown)
        return own[is_new]

    def _is_known(self, crown: Disc) -> bool:
        """A possible tree does not stand in the way of a sure one."""
        near = product(*(range(index - 1, index + 2) for index in _cell(crown.place)))
        return any(
            hypot(*(crown.place - other.place)) < SAME_CROWN * max(crown.width_px, other.width_px)
            for cell in near
            for other in self._crowns.get(cell, ())
            if crown.possible or not other.possible
        )

    def _remember(self, crown: Disc) -> None:
        self._crowns[_cell(crown.place)].append(crown)
        self._count += 1

    def _trees(self, window: Window, boxes: Boxes) -> Iterator[Tree]:
        ortho, flight = self._ortho, self.flight
        if not len(boxes):
            return
        lon, lat = ortho.lon_lat(_centre(boxes.corners.T).T + window.origin).T
        for index, corners in enumerate(boxes.corners):
            yield Tree(
                id=tree_id(flight.id, self._count - len(boxes) + index + 1),
                flight=flight.id,
                label=flight.model.labels[boxes.label[index]],
                confidence=float(boxes.confidence[index]),
                views=1,
                seen_at=flight.started_at,
                lat=float(lat[index]),
                lon=float(lon[index]),
                crown_m=_width(corners) * ortho.gsd_m,
                ndvi=ortho.ndvi(window, corners),
                possible=bool(boxes.confidence[index] < flight.model.confidence),
            )

    def _save(
        self,
        windows: int,
        covered: shapely.Geometry,
        trees: list[Tree],
        pictures: dict[SightingKey, bytes],
        sightings: list[tuple],
    ) -> None:
        coverage = None if covered.is_empty else mapping(shapely.orient_polygons(covered))
        update = {"counts": {"frames": windows}, "coverage": coverage}
        self.flight = flight = self.flight.model_copy(update=update)

        def write(db: Database) -> None:
            records.save_flight(db, flight)
            log = FlightLog(np.empty(0, FRAME), np.array(sightings, SIGHTING))
            records.append_log(db, flight.id, log)
            records.save_pictures(db, flight.id, pictures)
            records.save_trees(db, trees)

        self._store.run(write)


def _sightings(number: int, boxes: Boxes) -> list[tuple]:
    """They outline a crown in its picture, and its neighbours. None belongs to a track."""
    rows = zip(boxes.label, boxes.confidence, boxes.corners, strict=True)
    return [(number, box, -1, *kind, *corners) for box, (*kind, corners) in enumerate(rows)]


def _outline(window: Window) -> shapely.Geometry:
    """The ground that it shows, in places."""
    size = np.array(window.picture.size)
    coarse = window.is_shown[::COVERAGE_CELL_PX, ::COVERAGE_CELL_PX].astype(np.uint8)
    parts = [shape(part) for part, _ in shapes(coarse, mask=coarse)]
    scale = size / coarse.shape[::-1]
    return shapely.transform(shapely.union_all(parts), lambda cells: cells * scale + window.origin)


def _centre(corners: np.ndarray) -> np.ndarray:
    return (corners[:2] + corners[2:]) / 2


def _width(corners: np.ndarray) -> float:
    return float((corners[2:] - corners[:2]).mean())


def _cell(place: np.ndarray) -> tuple[int, ...]:
    return tuple((place // (2 * MARGIN_PX)).astype(int).tolist())


def _dated(tags: dict[str, str]) -> datetime | None:
    with suppress(KeyError, ValueError):
        return datetime.strptime(tags["TIFFTAG_DATETIME"][:19], "%Y:%m:%d %H:%M:%S")
    return None


def _utc(taken: datetime | None, lon: float) -> str | None:
    """A bare date is noon on the spot. Midnight in UTC is the day before in the Americas."""
    if taken is None:
        return None
    if taken.tzinfo is None and taken.time() == time():
        taken += timedelta(hours=12 - round(lon / 15))
    return iso(taken.replace(tzinfo=taken.tzinfo or timezone.utc).timestamp())
