import gzip
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import rasterio.warp

from landscapes import LAT, LON, hillside, lat_lon, write_dem
from wiltscout.errors import InputError
from wiltscout.geometry.dem import Dem
from wiltscout.geometry.geoid import geoid_height_m

NORTH, EAST = np.random.default_rng(0).uniform(-400, 400, (2, 200))
GEOID_M = -33.2  # at the centre, by PROJ


@pytest.mark.parametrize(
    ("crs", "cell"), [("EPSG:32648", 10), ("EPSG:4326", 1e-4), ("EPSG:3857", 11), ("EPSG:4543", 10)]
)
def test_heights_are_the_same_in_any_crs(tmp_path, crs, cell):
    dem = Dem(write_dem(tmp_path / "dem.tif", crs=crs, cell=cell))
    assert dem.alt_msl_m(*lat_lon(NORTH, EAST)) == pytest.approx(hillside(NORTH, EAST), abs=0.05)
    assert dem.cell_m == pytest.approx(10.5, abs=0.7)


def test_tiles_join_without_a_step(tmp_path):
    for index in (0, 1):
        write_dem(tmp_path / f"{index}.tif", cell=30, cells=10, at=(0, index))
    north = np.arange(100, 200.0)
    assert Dem(tmp_path).alt_msl_m(*lat_lon(north, 0)) == pytest.approx(hillside(north, 0), abs=0.1)


@pytest.mark.parametrize(
    ("void", "nodata"), [(32767, 32767), (0, 0), (-9999, None), (np.nan, None)]
)
def test_a_void_is_never_a_height(tmp_path, void, nodata):
    def holed(north, east):
        return np.where(np.hypot(north, east) < 50, void, hillside(north, east))

    dem = Dem(write_dem(tmp_path / "dem.tif", holed, nodata=nodata))
    heights = dem.alt_msl_m(*lat_lon([0, 48, 100, 5000], 0))
    assert np.isnan(heights).tolist() == [True, True, False, True]


@pytest.mark.parametrize(
    ("crs", "says", "stored"),
    [
        ("EPSG:32648", "ellipsoid", 2000 + GEOID_M),
        ("EPSG:32648+5773", "ellipsoid", 2000),
        ("EPSG:32648+3855", "msl", 2000),
        ("EPSG:32648+6360", "msl", 2000 * 3937 / 1200),
        ("EPSG:4979", "msl", 2000 + GEOID_M),
    ],
)
def test_a_files_own_datum_and_unit_come_before_the_option(tmp_path, crs, says, stored):
    cell = 1e-4 if crs == "EPSG:4979" else 10
    dem = Dem(write_dem(tmp_path / "dem.tif", lambda *_: stored, crs, cell), says)
    assert dem.alt_msl_m(LAT, LON) == pytest.approx(2000, abs=0.15)


def test_the_geoid_is_applied_offline():
    lat, lon, by_proj = np.transpose(
        [(25.0, 102.6, -33.21), (24.6803, 120.9517, 19.60), (39.4423, -0.3798, 50.71)]
    )
    assert geoid_height_m(lat, lon) == pytest.approx(by_proj, abs=0.02)
    assert geoid_height_m(10, 179.999) == pytest.approx(geoid_height_m(10, -180), abs=0.01)
    assert geoid_height_m([90, -90], 0) == pytest.approx([13.61, -29.53], abs=0.02)


@pytest.mark.parametrize(
    "name",
    [
        "srtm-andorra/N42E001.hgt",
        "utm-int16-big-tujunga/bigtujunga.tif",
        "float32-compound-crs-baviaans/dem.tif",
    ],
)
def test_real_dems_give_their_own_cells(shared, name):
    path = shared / "data/dem" / name
    rows, columns = np.random.default_rng(1).integers(0, 320, (2, 300))
    with rasterio.open(path) as raster:
        cells = raster.read(1, masked=True).astype(float).filled(np.nan)[rows, columns]
        lon, lat = rasterio.warp.transform(raster.crs, "EPSG:4326", *raster.xy(rows, columns))
    assert Dem(path).alt_msl_m(lat, lon) == pytest.approx(cells, abs=0.01, nan_ok=True)


def test_what_is_not_a_dem_is_named(tmp_path):
    (tmp_path / "notes.tif").write_text("heights")
    (tmp_path / "empty").mkdir()
    write_dem(tmp_path / "shade.tif", lambda *_: 128, dtype="uint8")
    whole = write_dem(tmp_path / "whole.tif").read_bytes()
    (tmp_path / "cut.tif").write_bytes(whole[: len(whole) // 3])
    faults = {"gone.tif": "not exist", "notes.tif": "not a raster", "empty": "no rasters"}
    for name, fault in (faults | {"shade.tif": "a picture", "cut.tif": "damaged"}).items():
        with pytest.raises(InputError, match=f"{name}.*{fault}"):
            Dem(tmp_path / name).alt_msl_m(LAT, LON)


FEET_GRID = "+proj=utm +zone=48 +datum=WGS84 +units=us-ft"


@pytest.mark.parametrize(
    ("unit", "metres"), [("ftUS", 609.6012), ("US survey foot", 609.6012), ("Metre", 2000)]
)
def test_a_bands_unit_is_read_in_any_spelling(tmp_path, unit, metres):
    path = write_dem(tmp_path / "dem.tif", lambda north, east: 2000 + 0 * north, FEET_GRID)
    with rasterio.open(path, "r+") as raster:
        raster.units = [unit]
    assert Dem(path).alt_msl_m(LAT, LON) == pytest.approx(metres, abs=1e-3)


def test_an_unknown_unit_or_datum_is_never_guessed(tmp_path):
    with pytest.raises(InputError, match="feet or metres"):
        Dem(write_dem(tmp_path / "feet.tif", crs=FEET_GRID))
    with rasterio.open(write_dem(tmp_path / "odd.tif"), "r+") as raster:
        raster.units = ["fathom"]
    with pytest.raises(InputError, match="unknown unit, 'fathom'"):
        Dem(tmp_path / "odd.tif")
    with pytest.raises(InputError, match=r"old\.tif.*datum"):
        Dem(write_dem(tmp_path / "old.tif", crs="+proj=utm +zone=48 +ellps=krass"))


def test_tiles_are_read_from_their_archives(tmp_path):
    (tmp_path / "tiles").mkdir()
    with zipfile.ZipFile(tmp_path / "tiles/a.hgt.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("N10E020.hgt", np.full((1201, 1201), 321, ">i2").tobytes())
    (tmp_path / "tiles/N11E020.hgt.gz").write_bytes(
        gzip.compress(np.full((1201, 1201), 654, ">i2").tobytes())
    )
    assert Dem(tmp_path / "tiles").alt_msl_m([10.5, 11.5], 20.5) == pytest.approx([321, 654])
    assert Dem(tmp_path / "tiles/a.hgt.zip").alt_msl_m(10.5, 20.5) == pytest.approx(321)


def test_a_dem_may_cross_the_antimeridian(tmp_path):
    grid = rasterio.Affine(0.01, 0, 179.95, 0, -0.01, 52)
    with rasterio.open(tmp_path / "d.tif", "w", "GTiff", 10, 10, 1, 4326, grid, "float32") as dem:
        dem.write(np.tile(np.arange(10.0), (10, 1)), 1)
    heights = Dem(tmp_path / "d.tif").alt_msl_m(51.95, [179.975, -179.975, 180.025, 0])
    assert heights == pytest.approx([2, 7, 7, np.nan], nan_ok=True)


def test_a_program_that_read_heights_ends_in_silence(tmp_path):
    program = f"""
import sys
from wiltscout.geometry.dem import Dem
sys.dem = Dem(sys.argv[1])  # kept to the very end, as a library's caches keep things
sys.dem.alt_msl_m({LAT}, {LON})
"""
    command = [sys.executable, "-c", program, write_dem(tmp_path / "dem.tif")]
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""
