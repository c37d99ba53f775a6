"""How many threads a CPU trains with.

PyTorch's threads wait for each other after every layer, so one that shares its core with another
program holds up all the rest. Fewer are then several times faster.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from wiltscout_models.hardware import Hardware

ROUND_STEPS = 100


class Threads:
    """Each round begins by timing one step with each count, and goes on with the fastest."""

    def __init__(self, hardware: Hardware) -> None:
        most = torch.get_num_threads()
        # Beside a GPU, the cores are for the processes that cut the crops.
        is_cpu = hardware.device.type == "cpu"
        self.counts = sorted({1, max(most // 2, 1), most}) if is_cpu else [1]
        self.seconds: dict[int, float] = {}
        self.step = -1  # the very first step also sets up the kernels, and is no measure

    @contextmanager
    def timing(self) -> Iterator[None]:
        """Around each step."""
        turn = max(self.step, 0) % ROUND_STEPS
        is_trial = turn < len(self.counts)
        if is_trial:
            torch.set_num_threads(self.counts[turn])
        began = time.perf_counter()
        yield
        if is_trial:
            self.seconds[self.counts[turn]] = time.perf_counter() - began
            torch.set_num_threads(min(self.seconds, key=self.seconds.__getitem__))
        self.step += 1
