"""The real daemon on a simulated survey, in simulated time and with true boxes.

All its threads run, on real MAVLink bytes. Time moves on as fast as the daemon keeps up, so a
rehearsal takes far less than the flight, and a busy machine loses no frames.
"""

import queue
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from math import inf
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from wiltscout.daemon.config import Config
from wiltscout.daemon.service import Daemon
from wiltscout.inference.boxes import Boxes
from wiltscout.inference.detector import Detector
from wiltscout.inference.model import Model
from wiltscout.picture import RGB, Picture
from wiltscout.sources.frame import Frame
from wiltscout.sources.live import BACKLOG_S
from wiltscout.sources.tap import Tap
from wiltscout_tools.simulator.autopilot import SimulatedAutopilot
from wiltscout_tools.simulator.bench import write_config
from wiltscout_tools.simulator.faults import Fault, active
from wiltscout_tools.simulator.survey import Survey

TICKS_HZ = 30
UPTIME_S = 100.0
SHIFTS = 64


@contextmanager
def running(daemon: Daemon) -> Iterator[Daemon]:
    """On a thread of its own, until the block ends."""
    thread = threading.Thread(target=daemon.run, name="supervisor")
    thread.start()
    try:
        yield daemon
    finally:
        daemon.stop()
        thread.join()


def wait_until(condition: Callable[[], object], within_s: float = 60.0) -> None:
    deadline_s = time.monotonic() + within_s
    while not condition():
        if time.monotonic() > deadline_s:
            raise TimeoutError(f"What was awaited did not happen in {within_s} s.")
        time.sleep(0.01)


def is_saved(daemon: Daemon) -> bool:
    now = daemon.snapshot()
    return not now.flight and not now.saving.flights


@dataclass(frozen=True, eq=False)
class _Labelled(Picture):
    boxes: Boxes


class _Oracle(Detector):
    def __init__(self, model: Model, before_each: Callable[[], None]) -> None:
        self.model = model
        self.input_px = None
        self._before_each = before_each
        self.backend: Any = SimpleNamespace(name="truth", depth=1, close=lambda: None)

    def start(self, picture: Any, *_: Any, **__: Any) -> Callable[[], Boxes]:
        self._before_each()
        return lambda: picture.boxes


class Rehearsal:
    """It is the daemon's port too: each read is a tick of the survey's time.

    It detects on `every_frame`, as a GPU does, or else on those that a CPU takes.
    `before_detection` may raise, as a GPU does, and `on_tick` may watch or meddle.
    """

    def __init__(
        self,
        survey: Survey,
        folder: Path,
        faults: Sequence[Fault] = (),
        start_s: float = 0.0,
        every_frame: bool = True,
    ) -> None:
        self.survey = survey
        self.faults = faults
        self.time_s = start_s
        self.heard: list[str] = []  # what the pilot was told
        self.before_detection: Callable[[], None] = lambda: None
        self.on_tick: Callable[[], None] = lambda: None
        self.detectors = 0  # how many the daemon has opened
        self.is_frozen = False  # the camera repeats its last picture
        self.busy_until_s = -inf  # time does not wait for the detector before this
        self._until_s = start_s
        self._shot_s = start_s
        self._shots = 0
        self._frames: queue.Queue[Frame | None] = queue.Queue()
        self._autopilot = SimulatedAutopilot(survey, faults, self._hear)
        width, height = survey.size
        self._texture = np.random.default_rng(0).integers(
            40, 200, (height + SHIFTS, width, 3), np.uint8
        )
        self._picture = self._shoot()
        unused = "tcp://rehearsal", "udpin:127.0.0.1:1"
        detector = {"every_frame": every_frame}
        self._config = Config.load(write_config(survey, folder, *unused, detector=detector))
        self.database = self._config.storage.database
        self._model = Model.load()

    @cached_property
    def daemon(self) -> Daemon:
        return self.new_daemon(self.open_detector)

    def new_daemon(self, open_detector: Callable[[], Detector] | None) -> Daemon:
        """One on this camera, link and clock. With None it opens the config's own detector."""
        return Daemon(
            self._config, self._camera, open_detector, lambda: self, lambda: UPTIME_S + self.time_s
        )

    def fly_to(self, time_s: float) -> None:
        """Let time run up to this moment, while the daemon is `running`."""
        self._until_s = time_s
        wait_until(lambda: self.time_s >= time_s, 60 + time_s)

    def land(self) -> None:
        """Fly to the end, and wait until the flight is settled."""
        self.fly_to(self.survey.flight.disarmed_s + 2)
        wait_until(lambda: is_saved(self.daemon), 600)

    def read(self) -> bytes:
        daemon = self.daemon
        is_waited_for = self.time_s >= self.busy_until_s
        is_behind = is_waited_for and daemon.feed.waited_s > BACKLOG_S / 3
        is_paused = self.time_s >= self._until_s
        if is_paused or is_behind or self._frames.qsize():
            time.sleep(0.005 if is_paused else 0.0005)
            return b""
        self.time_s += 1 / TICKS_HZ
        self.on_tick()
        if self.time_s >= self._shot_s + 1 / self.survey.fps - 1e-6:
            self._shot_s = self.time_s
            faults = active(self.faults, self.time_s)
            if not faults.keys() & {"camera_unplugged", "camera_stalled"}:
                self._picture = self._picture if self.is_frozen else self._shoot()
                self._frames.put(Frame(UPTIME_S + self.time_s, self._picture))
        return b"".join(self._autopilot.packets(self.time_s))

    def write(self, data: bytes) -> None:
        self._autopilot.hear(data, self.time_s)

    def close(self) -> None:
        self._frames.put(None)

    def open_detector(self) -> Detector:
        self.detectors += 1
        return _Oracle(self._model, lambda: self.before_detection())

    def _hear(self, message: Any) -> None:
        if message.get_type() == "STATUSTEXT":
            self.heard = [*self.heard[-99:], message.text]

    def _shoot(self) -> Picture:
        self._shots += 1
        rgb = self._texture[self._shots % SHIFTS :][: self.survey.size[1]]
        boxes = self.survey.boxes(self.time_s - self.survey.latency_s)
        if "camera_black" in active(self.faults, self.time_s):
            rgb = np.zeros_like(rgb)
            boxes = boxes[np.empty(0, int)]
        return _Labelled((rgb,), RGB, boxes)

    def _camera(self, tap: Tap) -> Generator[Frame, None, None]:
        while frame := self._frames.get():
            yield frame
