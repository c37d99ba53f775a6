"""Ground heights from a raster or a folder of them, read a block at a time."""

import atexit
import re
import threading
import warnings
import zipfile
from functools import lru_cache
from pathlib import Path
from typing import Literal

import numpy as np
import rasterio
from numpy.typing import ArrayLike
from pyproj import CRS, Geod
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.windows import Window

from wiltscout.errors import InputError
from wiltscout.geometry.datums import to_wgs84
from wiltscout.geometry.geoid import geoid_height_m
from wiltscout.geometry.local import near_longitude

Heights = Literal["msl", "ellipsoid"]

SUFFIXES = {".tif", ".tiff", ".hgt", ".vrt", ".img", ".asc", ".dem", ".dt1", ".dt2", ".bil"}
BLOCK_CELLS = 256
LAND_M = (-500, 9000)  # anything else is a no-data value that the file forgot to declare
# Spellings are in lower case, without spaces or punctuation.
UNIT_M = {
    **dict.fromkeys(("m", "metre", "metres", "meter", "meters"), 1.0),
    **dict.fromkeys(("cm", "centimetre", "centimetres", "centimeter", "centimeters"), 0.01),
    **dict.fromkeys(("ft", "foot", "feet", "internationalfoot", "footintl"), 0.3048),
    **dict.fromkeys(("ftus", "usft", "footus", "ussurveyfoot", "ussurveyfeet"), 1200 / 3937),
}


class Dem:
    """`heights` says what a file holds when the file itself does not."""

    def __init__(self, path: Path | str, heights: Heights = "msl") -> None:
        self.path, self.heights = Path(path), heights
        if not self.path.exists():
            raise InputError(f"The DEM {path} does not exist.")
        files = sorted(self.path.rglob("[!.]*")) if self.path.is_dir() else [self.path]
        paths = [name for file in files for name in _rasters(file, is_given=file == self.path)]
        if not paths:
            raise InputError(f"The DEM {path} holds no rasters, such as .tif or .hgt.")
        # Where tiles overlap, the finest is asked first.
        self._tiles = sorted((_Tile(p, heights) for p in paths), key=lambda tile: tile.cell_m)
        self.cell_m = self._tiles[0].cell_m

    @property
    def error_m(self) -> float:
        """One standard deviation, judged by cell size: 0.5 m for lidar, 5 m for SRTM's 30 m."""
        return float(np.clip(self._tiles[-1].cell_m / 6, 0.5, 10))

    def alt_msl_m(self, lat: ArrayLike, lon: ArrayLike, highest: bool = False) -> np.ndarray:
        """Heights above sea level; NaN beside a void or off the DEM.

        They are bilinear, or the `highest` of the four cells around, which misses no pylon.
        """
        lats, lons = np.broadcast_arrays(np.asarray(lat, float), np.asarray(lon, float))
        found = np.full(lats.shape, np.nan)
        for tile in self._tiles:
            wanted = np.isnan(found) & tile.may_hold(lats, lons)
            if wanted.any():
                found[wanted] = self._interpolate(tile, lats[wanted], lons[wanted], highest)
        return found

    def _interpolate(
        self, tile: "_Tile", lat: np.ndarray, lon: np.ndarray, highest: bool
    ) -> np.ndarray:
        found = np.full(len(lat), np.nan)
        place = tile.place(lat, lon)
        inside = tile.holds(place)
        centred = place[:, inside] - 0.5
        first = np.floor(centred)
        total = np.full(centred.shape[1], -np.inf if highest else 0.0)
        for corner in ([[0], [0]], [[1], [0]], [[0], [1]], [[1], [1]]):
            weight = (1 - np.abs(first + corner - centred)).prod(axis=0)
            heights = self._cells(tile, first + corner + 0.5)
            if highest:
                total = np.maximum(total, heights)
            else:
                total += np.where(weight > 1e-6, heights * weight, 0)
        found[inside] = total
        return found

    def _cells(self, tile: "_Tile", place: np.ndarray) -> np.ndarray:
        """Cells just past a tile's edge come from its neighbour, so that seams have no step."""
        heights = tile.cells(place)
        beyond = np.flatnonzero(~tile.holds(place))
        if len(beyond) and len(self._tiles) > 1:
            lat, lon = tile.lat_lon(place[:, beyond])
            for other in self._tiles:
                if other is not tile and other.may_hold(lat, lon).any():
                    there = other.place(lat, lon)
                    held = other.holds(there)
                    heights[beyond[held]] = other.cells(there[:, held])
        return heights


def _rasters(file: Path, is_given: bool) -> list[str]:
    """GDAL's names for the rasters that a file is, or holds."""
    if file.suffix.lower() != ".zip":
        is_raster = Path(file.name.lower().removesuffix(".gz")).suffix in SUFFIXES
        zipped = "/vsigzip/" * (file.suffix.lower() == ".gz")
        return [f"{zipped}{file}"] if is_given or is_raster else []
    try:
        with zipfile.ZipFile(file) as archive:
            members = [Path(name) for name in archive.namelist()]
    except zipfile.BadZipFile as error:
        raise InputError(f"The DEM {file} is damaged: copy or download it again.") from error
    return [
        f"/vsizip/{file}/{member.as_posix()}"
        for member in members
        if member.suffix.lower() in SUFFIXES and not member.name.startswith(".")
    ]


def _unit_m(path: str, unit: str | None, crs: CRS) -> float:
    """The length of the unit that a raster's heights are in."""
    if len(crs.axis_info) == 3:
        return crs.axis_info[2].unit_conversion_factor
    spelling = re.sub(r"[^a-z]", "", (unit or "").lower())
    if spelling in UNIT_M:
        return UNIT_M[spelling]
    grid = crs.axis_info[0]
    if spelling:
        doubt = f"has heights in an unknown unit, {unit!r}"
    elif crs.is_projected and grid.unit_conversion_factor != 1:
        doubt = f"has a grid in the unit {grid.unit_name!r}, and gives no unit for its heights"
    else:
        return 1.0
    raise InputError(
        f"The DEM {path} {doubt}. Say whether they are feet or metres: "
        f"run `rio edit-info --bidx 1 --units ft {path}`, or the same with `--units m`."
    )


class _Tile:
    """One raster. A place is [(column, row), n], counted from its top-left corner."""

    def __init__(self, path: str, heights: Heights) -> None:
        self.path = path
        with _open(path) as raster:
            if raster.crs is None or raster.transform.is_identity:
                raise InputError(f"The DEM {path} has no coordinate system: assign one in QGIS.")
            if raster.count not in (1, 2) or raster.dtypes[0] == "uint8":
                raise InputError(f"{path} is a picture, not a DEM: give a raster of heights.")
            crs = CRS(raster.crs.to_wkt(version="WKT2_2019"))
            self.size = np.array([[raster.width], [raster.height]])
            self._world_from_place = np.array(raster.transform).reshape(3, 3)
            unit_m = _unit_m(path, raster.units[0], crs)
            self.scale = raster.scales[0] * unit_m
            self.offset = raster.offsets[0] * unit_m
        self.is_ellipsoidal = heights == "ellipsoid"
        if len(crs.axis_info) == 3:
            self.is_ellipsoidal = "ellipsoid" in crs.axis_info[2].name.lower()
        self._place_from_world = np.linalg.inv(self._world_from_place)
        self._to_wgs84 = to_wgs84(crs, f"The DEM {path}")
        self._is_geographic = crs.is_geographic
        grid = np.mgrid[0:1:9j, 0:1:9j].reshape(2, -1)
        lat, lon = self.lat_lon(grid * self.size)
        if not (np.isfinite(lon).all() and (np.abs(lat) <= 91).all()):
            raise InputError(f"The DEM {path} lies off the Earth: its coordinate system is wrong.")
        lon = near_longitude(lon, lon[len(lon) // 2])
        margin = 0.02 * max(np.ptp(lat), np.ptp(lon))
        self._bounds = (
            lat.min() - margin,
            lat.max() + margin,
            lon.min() - margin,
            lon.max() + margin,
        )
        lat, lon = self.lat_lon(self.size / 2 + [[0, 0], [0, 1]])
        self.cell_m = float(Geod(ellps="WGS84").line_length(lon, lat))

    def may_hold(self, lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
        south, north, west, east = self._bounds
        return (lat >= south) & (lat <= north) & ((lon - west) % 360 <= east - west)

    def holds(self, place: np.ndarray) -> np.ndarray:
        return np.asarray(((place >= 0) & (place <= self.size)).all(axis=0))

    def place(self, lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
        world = np.array(self._to_wgs84.transform(lon, lat, direction="INVERSE"))
        if self._is_geographic:
            world[0] = near_longitude(
                world[0], self._world_from_place[0] @ [*self.size[:, 0] / 2, 1]
            )
        return self._place_from_world[:2, :2] @ world + self._place_from_world[:2, 2:]

    def lat_lon(self, place: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, y = self._world_from_place[:2, :2] @ place + self._world_from_place[:2, 2:]
        lon, lat = self._to_wgs84.transform(x, y)
        return lat, lon

    def cells(self, place: np.ndarray) -> np.ndarray:
        """The height of the nearest cell to each place."""
        (across, down), (column, row) = np.divmod(
            np.clip(place, 0, self.size - 1).astype(int), BLOCK_CELLS
        )
        keys = down << 24 | across
        order = np.argsort(keys, kind="stable")
        heights = np.empty(len(keys))
        for run in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(keys) else ():
            block = _block(self, int(across[run[0]]), int(down[run[0]]))
            heights[run] = block[row[run], column[run]]
        return heights


_reading = threading.Lock()  # GDAL's data sets serve one thread at a time


@lru_cache(maxsize=256)
def _block(tile: _Tile, across: int, down: int) -> np.ndarray:
    window = Window(across * BLOCK_CELLS, down * BLOCK_CELLS, BLOCK_CELLS, BLOCK_CELLS)
    try:
        with _reading:
            raw = _reader(tile).read(1, window=window, masked=True)
    except RasterioError as error:
        raise InputError(f"The DEM {tile.path} is damaged: copy or download it again.") from error
    heights = raw.astype(np.float32).filled(np.nan) * tile.scale + tile.offset
    heights[(heights < LAND_M[0]) | (heights > LAND_M[1])] = np.nan
    if tile.is_ellipsoidal:
        place = np.indices(heights.shape)[::-1].reshape(2, -1) + 0.5
        lat, lon = tile.lat_lon(place + np.array([[window.col_off], [window.row_off]]))
        heights -= geoid_height_m(lat, lon).reshape(heights.shape)
    return heights


@lru_cache(maxsize=16)
def _reader(tile: _Tile) -> rasterio.DatasetReader:
    return _open(tile.path)


# A raster that is still open when Python takes its modules apart fails to close, and says so.
atexit.register(_reader.cache_clear)


def _open(path: str) -> rasterio.DatasetReader:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", NotGeoreferencedWarning)
            return rasterio.open(path)
    except RasterioError as error:
        raise InputError(f"The DEM {path} is not a raster that GDAL reads.") from error
