import json
import os
import sys
import threading
import time

import numpy as np
import pytest

import pyws
from pyws._system.ticker import Ticker
from pyws._tracing import timing
from pyws._tracing.timing import Activity, activity_at
from tests.support import native_memory


class Probe:
    """Notes what its caller's instruction is taken for."""

    def note(self, *arguments):
        caller = sys._getframe(1)
        self.activity = activity_at(caller.f_code, caller.f_lasti)

    __add__ = __matmul__ = __lt__ = __setitem__ = sqrt = sum = fft = matmul = sleep = note


@pytest.mark.parametrize(
    ("source", "activity"),
    [
        ("x + 1", Activity.STREAMING),
        ("x < 1", Activity.STREAMING),
        ("x[0] = 1", Activity.STREAMING),
        ("x.sqrt(x.fft)", Activity.STREAMING),
        ("[x][0].sum()", Activity.STREAMING),
        ("x @ 1", Activity.OTHER),
        ("x.fft(x.sqrt)", Activity.OTHER),
        ("x.matmul(1)", Activity.OTHER),
        ("x.sleep(1)", Activity.WAITING),
    ],
)
def test_an_instruction_is_told_by_its_operator_or_callee(source, activity):
    exec(source, {"x": (probe := Probe())})
    assert probe.activity is activity


class SampleClock:
    """Each sample takes one period. On a busy machine's own clock, one late sample can outweigh all the others."""

    now = 0.0

    def monotonic(self):
        self.now += timing._PERIOD
        return self.now


clock = SampleClock()


@pytest.fixture(autouse=True)
def time_passes_by_samples(monkeypatch):
    monkeypatch.setattr(timing, "time", clock)


def repeat(step, seconds):
    end, deadline = clock.now + seconds, time.monotonic() + 300
    while clock.now < end:
        step()
        assert time.monotonic() < deadline


def report_on(*steps):
    """Each step runs for its share of a second."""
    with pyws.trace() as recording:
        for step, seconds in steps:
            repeat(step, seconds)
    return json.loads(recording.to_json())


A = np.ones((500, 500))


def chain():
    return np.sqrt(A * A + np.abs(A)) * np.tanh(A)


def products():
    return A @ A @ A


def untouched():
    for _ in range(200):  # more bytes in one call than the others take in all
        np.empty(1 << 24)


@native_memory
def test_advice_follows_the_time_that_fusing_can_save_and_not_the_bytes():
    report = report_on((untouched, 0.1), (products, 0.3), (chain, 0.5))
    assert report["lines"][0]["function"] == "untouched"
    assert [each["function"] for each in report["worth_fusing"]] == ["chain"]
    assert "in chain (test_timing.py:" in report["findings"][0] and "fused on chain " in report["findings"][1]


def test_the_decorator_is_advised_for_the_caller_that_covers_its_helpers():
    def other_chain():
        return np.sqrt(A * A + np.abs(A)) * np.tanh(A)

    def step():
        return chain() + other_chain()

    assert "fused on step in test_timing.py" in report_on((step, 0.6))["findings"][1]


def test_a_program_with_little_to_fuse_is_told_so():
    started = clock.now
    with pyws.trace() as recording:
        chain()
        repeat(products, max(100 * (clock.now - started), 0.5))  # however long a busy machine took for the chain
    report = json.loads(recording.to_json())
    assert (report["worth_fusing"], report["times"][0]["source"]) == ([], "return A @ A @ A")
    assert report["findings"][0].startswith("Fusing would gain little")


def test_a_line_is_given_real_seconds(monkeypatch):
    monkeypatch.setattr(timing, "time", time)
    started = time.monotonic()
    with pyws.trace() as recording:
        while sum(line.seconds for line in recording._timing.lines()) < 0.2:
            chain()
            assert time.monotonic() < started + 60
    assert time.monotonic() - started >= 0.2


def test_a_thread_that_listens_takes_no_share_of_the_time_and_a_main_one_that_reads_does():
    source, sink = os.pipe()

    def listen():
        os.read(source, 1)

    def load():
        threading.Timer(0.1, os.write, (sink, b"1")).start()
        os.read(source, 1)

    (thread := threading.Thread(target=listen)).start()
    report = report_on((chain, 0.2))
    os.write(sink, b"1")
    thread.join()
    assert "listen" not in [line["function"] for line in report["times"]]
    assert report_on((load, 0.2))["times"][0]["function"] == "load"
    os.close(source)
    os.close(sink)


def test_threads_that_wait_take_no_share_of_the_time():
    done = threading.Event()
    (thread := threading.Thread(target=lambda: done.wait())).start()
    report = report_on((chain, 0.2), (lambda: time.sleep(0.1), 0.2))
    done.set()
    thread.join()
    assert sum(line["seconds"] for line in report["times"] if line["function"] == "<lambda>") < 0.05
    assert "chain" in [line["function"] for line in report["times"]]


def test_a_wait_for_a_sampler_to_stop_is_not_the_users_time():
    is_ticking = threading.Event()

    def long_tick():
        is_ticking.set()
        repeat(lambda: time.sleep(0.001), 0.4)
        return 1

    with pyws.trace() as recording:
        ticker = Ticker(long_tick, 0)
        is_ticking.wait()
        ticker.stop()
    times = json.loads(recording.to_json())["times"]
    assert sum(line["seconds"] for line in times if line["source"] == "ticker.stop()") < 0.1
