"""Makes a flight's trees and its coverage from all its sightings."""

from collections.abc import Collection
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np

from wiltscout.flight import Flight, SightingKey, Tree
from wiltscout.locating import coverage
from wiltscout.locating.adjustment import CANOPY, LATENCY, Solution
from wiltscout.locating.agreement import are_astray, profile_warning, widened
from wiltscout.locating.following import retracked
from wiltscout.locating.fusion import fuse
from wiltscout.locating.outages import doubles
from wiltscout.locating.scene import Scene
from wiltscout.locating.tracks import Tracks
from wiltscout.locating.trees import FoundTree, chances_s, placed_tree, tree_id, unplaced_trees
from wiltscout.utc import iso

NO_DEM_WARNING = (
    "There is no DEM: the ground is taken to be flat, so radii are wider and the ground covered is "
    "rough. `wiltscout relocate --dem` puts that right."
)
IN_STEP_S = 0.1
TRIES = 4


class Settlement(NamedTuple):
    """What a flight's sightings come to."""

    flight: Flight  # with its dates, path, coverage and warnings
    trees: list[Tree]
    portraits: dict[str, list[SightingKey]]  # by tree, best first


def settle(scene: Scene, pictured: Collection[SightingKey], known: list[Tree]) -> Settlement:
    """A tree takes the first id in `known` whose pictured sighting is one of its own."""
    flight = scene.flight
    tracks, found, solution = _in_step(scene, pictured)
    scene = tracks.scene
    rise_m = float(solution.constants[CANOPY]) if solution else 0.0
    ids = _ids(found, known, scene)
    trees = [replace(each.tree, id=key) for each, key in zip(found, ids, strict=True)]
    if scene.is_flat and not flight.altitude_zero_known:
        trees = [replace(tree, alt_msl_m=None) for tree in trees]
    is_astray = solution is not None and are_astray(tracks, solution)
    if is_astray:
        trees = list(map(widened, trees))
    flight = flight.warned(
        "profile", profile_warning(scene, solution, is_astray) if solution else None
    )
    flight = flight.warned("no_dem", NO_DEM_WARNING if scene.is_flat and not flight.dem else None)
    unix_s = scene.log.frames["unix_s"][~np.isnan(scene.log.frames["unix_s"])]
    frame = scene.terrain.frame
    flight = flight.changed(
        started_at=iso(unix_s.min()) if len(unix_s) else None,
        ended_at=iso(unix_s.max()) if len(unix_s) else None,
        path=coverage.to_geojson(coverage.flown_path(scene), frame),
        coverage=coverage.to_geojson(coverage.coverage(scene, flight.canopy_m + rise_m), frame),
    )
    portraits = {key: each.portraits for each, key in zip(found, ids, strict=True)}
    return Settlement(flight, trees, portraits)


def _in_step(
    scene: Scene, pictured: Collection[SightingKey]
) -> tuple[Tracks, list[FoundTree], Solution | None]:
    """`find_trees`, but a camera that is far out of step is put right and followed anew, since its
    tracks broke at every change of course. The solution holds the whole of the latency's error."""
    stated_s = scene.camera.latency_s
    for tries_left in reversed(range(TRIES)):
        tracks = Tracks(scene, pictured)
        found, solution = find_trees(tracks)
        if not solution or abs(solution.constants[LATENCY]) < IN_STEP_S or not tries_left:
            break
        latency_s = scene.camera.latency_s + solution.constants[LATENCY]
        scene = retracked(
            scene.with_camera(scene.camera.model_copy(update={"latency_s": latency_s}))
        )
    if solution:
        solution.constants[LATENCY] += scene.camera.latency_s - stated_s
    return tracks, found, solution


def find_trees(tracks: Tracks) -> tuple[list[FoundTree], Solution | None]:
    """The possible trees come last."""
    scene = tracks.scene
    found = []
    solution = None
    if len(tracks.placeable):
        crowns, solution, corrections = fuse(tracks)
        covariances = solution.covariances
        chances = chances_s(scene, corrections, solution, crowns)
        for crown, *estimate in zip(crowns, solution.points, covariances, chances, strict=True):
            if placed := placed_tree(scene, crown, *estimate):
                found.append(placed)
    unplaced = unplaced_trees(tracks)
    for row in doubles(tracks, list(unplaced), found):
        # The pose was only bridged, so a person may yet find that it is another tree.
        unplaced[row] = unplaced[row]._replace(tree=replace(unplaced[row].tree, possible=True))
    return sorted([*found, *unplaced.values()], key=lambda each: each.tree.possible), solution


def _ids(found: list[FoundTree], known: list[Tree], scene: Scene) -> list[str]:
    index_of = {track.id: index for index, each in enumerate(found) for track in each.tracks}
    pictured = scene.log.indices_of([SightingKey(t.frame or 0, t.box or 0) for t in known])
    ids: dict[int | None, str] = {}
    for tree, track in zip(known, scene.log.sightings["track"][pictured].tolist(), strict=True):
        ids.setdefault(index_of.get(track), tree.id)
    numbers = count(len(known) + 1)
    return [ids.get(i) or tree_id(scene.flight.id, next(numbers)) for i in range(len(found))]
