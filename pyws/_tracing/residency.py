"""Samples the process's resident memory, which holds much that NumPy's handler never sees."""

import time
from typing import NamedTuple

from pyws._alloc.pool import idle_bytes
from pyws._system.limits import peak_resident_bytes, resident_bytes
from pyws._system.ticker import Ticker
from pyws._tracing.capture import Recorder

_PERIOD = 0.02
_MOST_SAMPLES = 1024


class Sample(NamedTuple):
    """Its three parts add up to the resident bytes. Arrays that are untouched in part count only as far as they fit."""

    time: float
    arrays: int
    idle: int
    other: int

    @property
    def resident(self) -> int:
        return self.arrays + self.idle + self.other


class Residency:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._start, self._spacing = recorder, time.monotonic(), _PERIOD / 2
        self._known_peak = peak_resident_bytes()
        self.samples: list[Sample] = []
        self.peak = 0
        self.sample()
        self._ticker = Ticker(self.sample, _PERIOD)

    def sample(self) -> float:
        """Of the samples in one stretch of time, the highest stays. Stretches double as the run goes on."""
        resident = resident_bytes()
        arrays = min(self._recorder.live_bytes, resident)
        idle = min(idle_bytes(), resident - arrays)
        samples = [*self.samples[-1:], Sample(time.monotonic() - self._start, arrays, idle, resident - arrays - idle)]
        self.samples[-1:] = self._thinned(samples)
        if len(self.samples) > _MOST_SAMPLES:
            self._spacing *= 2
            self.samples = self._thinned(self.samples)
        self.peak = max(self.peak, resident)
        return _PERIOD

    def _thinned(self, samples: list[Sample]) -> list[Sample]:
        by_stretch = {
            sample.time // self._spacing: sample for sample in sorted(samples, key=lambda each: each.resident)
        }
        return sorted(by_stretch.values())

    def catch_up(self) -> None:
        """The kernel's record has any peak that fell between two samples."""
        self.sample()
        if (peak := peak_resident_bytes()) > self._known_peak:
            self.peak = max(self.peak, peak)

    def stop(self) -> None:
        self._ticker.stop()
