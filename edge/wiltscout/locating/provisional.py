"""Trees while the aircraft still flies, from each batch of ended tracks alone.

Settling the flight replaces them with better ones under the same ids.
"""

from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from wiltscout.flight import Tree
from wiltscout.locating.agreement import widened
from wiltscout.locating.crowns import Crown, CrownGrid
from wiltscout.locating.fusion import placed_tracks
from wiltscout.locating.tracks import Tracks
from wiltscout.locating.trees import chances_s, placed_tree, tree_id, unplaced_trees
from wiltscout.locating.triangulation import Rays, misses

REMEMBERED_CROWNS = 4000
MIN_LOOKS = 8  # a track needs some parallax before its rays can disagree
MISFIT_MEMORY = 200  # looks
MAX_MISFIT = 4.0


class ProvisionalTrees:
    """The trees of a flight so far. Possible ones wait for settling."""

    def __init__(self) -> None:
        self._grid = CrownGrid(remembered=REMEMBERED_CROWNS)
        self._ids: WeakKeyDictionary[Crown, str] = WeakKeyDictionary()
        self._chances_s: WeakKeyDictionary[Crown, float] = WeakKeyDictionary()
        self._count = 0
        self._misfit = 1.0

    @property
    def profile_is_suspect(self) -> bool:
        """The rays to one crown keep missing each other by more than the autopilot's error."""
        return self._misfit > MAX_MISFIT

    def add(self, tracks: Tracks) -> list[Tree]:
        """The trees that are new or have changed."""
        unplaced = (tree for tree, _ in unplaced_trees(tracks).values() if not tree.possible)
        changed = {self._next_id(tree): tree for tree in unplaced}
        if len(tracks.placeable):
            changed |= self._placed(tracks)
        return [replace(tree, id=key) for key, tree in changed.items()]

    def _placed(self, tracks: Tracks) -> dict[str, Tree]:
        scene = tracks.scene
        adjustment = tracks.adjustment()
        self._weigh_misfit(tracks, adjustment.rays(), adjustment.each_track()[0])
        solution = adjustment.solve(tracks.track_of, iterations=2)
        placed = placed_tracks(tracks, adjustment.rays(), solution.points, solution.covariances)
        alone = [Crown(0, each) for each in placed]
        chances = chances_s(scene, adjustment.corrections(), solution, alone)
        changed = {}
        for new, chance_s in zip(placed, chances, strict=True):
            crown = self._grid.add(new)
            # A later batch's frames overlap an earlier one's, so the sum may count some twice.
            total_s = self._chances_s.get(crown, 0) + max(chance_s, new.track.weight_s)
            self._chances_s[crown] = total_s
            found = placed_tree(scene, crown, crown.point, crown.surest.covariance, total_s)
            if found and not found.tree.possible:
                self._ids[crown] = self._ids.get(crown) or self._next_id(found.tree)
                changed[self._ids[crown]] = (
                    widened(found.tree) if self.profile_is_suspect else found.tree
                )
        return changed

    def _next_id(self, tree: Tree) -> str:
        self._count += 1
        return tree_id(tree.flight, self._count)

    def _weigh_misfit(self, tracks: Tracks, rays: Rays, points: np.ndarray) -> None:
        is_long = np.bincount(tracks.track_of)[tracks.track_of] >= MIN_LOOKS
        if is_long.any():
            sigmas = misses(points[tracks.track_of], rays)[is_long]
            weight = min(len(sigmas) / MISFIT_MEMORY, 0.5)
            self._misfit += weight * (np.percentile(sigmas, 75) - self._misfit)
