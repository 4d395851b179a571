import json
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pyws
from pyws._tracing.trace import summarise
from tests.support import MIB, native_memory, resident, run_python


def by_source(recording, measure):
    """Each line's share of a measure, by the comment at the line's end."""
    return {site.source.rpartition("# ")[2]: getattr(site, measure) for site in summarise(recording).ranked(measure)}


def test_the_report_answers_each_question_with_the_users_lines():
    ws = pyws.Workspace(initial_size="4MiB", policy_spill="EXTERNAL")
    with pyws.trace() as recording:
        kept = np.zeros(MIB, np.uint8)  # outside
        for _ in range(10):
            with ws:
                np.zeros_like(kept, shape=2 * MIB)  # churn
                result = np.empty(1000, np.uint8)  # result
        with ws:
            np.empty(8 * MIB, np.uint8)  # spill
    np.empty(100 * MIB)
    churn = by_source(recording, "total_bytes")
    assert list(churn) == ["churn", "spill", "outside", "result"]
    assert churn["churn"] == pytest.approx(20 * MIB, abs=100)
    assert by_source(recording, "peak_bytes") == {"spill": 8 * MIB, "outside": MIB, "result": 1000}
    assert by_source(recording, "outlived_bytes") == {"result": 10_000}
    assert by_source(recording, "spilled_bytes") == {"spill": 8 * MIB}
    assert by_source(recording, "live_bytes") == {"outside": MIB, "result": result.nbytes}
    report = recording.report()
    assert all(
        text in report for text in (f"{__file__}:", "np.zeros_like(kept", "Spilled out of their workspace: 8.0 MiB")
    )
    suggested = pyws.WorkspaceConfiguration.from_json(report.partition("Suggested configuration:")[2])
    assert suggested.initial_size == 10 * MIB


def test_the_three_queries_follow_deaths_also_after_the_end():
    with pyws.trace() as recording, pyws.workspace("id"):
        kept = np.empty(10)
        for _ in range(10_100):
            np.empty(1)
    (entry,) = recording.get_still_alive()
    assert (entry.nbytes, entry.workspace, entry.status, entry.stack[-1].line) == (
        80,
        "id",
        "created",
        "kept = np.empty(10)",
    )
    assert len(recording.get_destroyed()) == 10_000
    assert not any(map(recording.is_destroyed, (entry.id, "unknown")))
    assert all(recording.is_destroyed(each.id) for each in recording.get_destroyed())
    del kept
    assert (recording.is_destroyed(entry.id), recording.get_still_alive()) == (True, [])
    with pytest.raises(pyws.ScopeError, match="once"):
        recording.__enter__()


@pytest.mark.parametrize("scope", [pyws.scope_out, pyws.workspace])
def test_the_totals_agree_with_tracemalloc(scope):
    tracemalloc.start()
    with pyws.trace() as recording, scope():
        kept = [np.ones(n) * 2 for n in (0, 1, 1000, 100_000)] + [np.zeros((2, 0, 2)), np.fromiter(range(999), int)]
        kept.append(np.fromstring("1 " * 9000, sep=" "))
        kept[2].resize(77, refcheck=False)
    snapshot = tracemalloc.take_snapshot().filter_traces([tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)])
    tracemalloc.stop()
    assert sorted(entry.nbytes for entry in recording.get_still_alive()) == sorted(
        each.size for each in snapshot.traces
    )
    assert len(snapshot.traces) == len(kept)


def test_threads_that_exist_already_are_traced_and_traces_nest():
    def work(number):
        with pyws.workspace() if number % 2 else pyws.scope_out():
            return [np.empty(100, np.uint8) for _ in range(1000)]  # thread

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(work, range(8)))
        with pyws.trace() as outer:
            np.empty(5, np.uint8)  # main
            with pyws.trace() as inner:
                list(executor.map(work, range(8)))
    assert by_source(inner, "total_bytes") == {"thread": 800_000}
    assert by_source(outer, "total_bytes") == {"thread": 800_000, "main": 5}


@native_memory
def test_a_long_trace_stays_small_and_exact():
    run_python("""
        before = status_bytes("VmRSS")
        with pyws.trace() as recording:
            for _ in range(2_000_000):
                np.empty(3)
        assert "(48000000 bytes)" in recording.report()
        assert status_bytes("VmHWM") - before < 8 * MIB
    """)


def test_an_empty_trace_reports(tmp_path):
    with pyws.trace() as recording:
        pass
    recording.to_html(tmp_path / "empty.html")
    assert recording.report().startswith("0 allocations")


def test_callers_of_a_helper_are_told_apart_and_installed_packages_are_passed_over(tmp_path):
    (tmp_path / "site-packages").mkdir()
    library = {"np": np}
    exec(compile("def make(n): return np.empty(n, 'u1')", tmp_path / "site-packages/imaging.py", "exec"), library)

    def helper(nbytes):
        return library["make"](nbytes)  # helper

    def first():
        return helper(1000)

    def second():
        return helper(3000)

    with pyws.trace() as recording:
        kept = first(), second()
    assert by_source(recording, "peak_bytes") == {"helper": sum(array.nbytes for array in kept)}
    (process,) = json.loads(recording.to_json())["processes"]
    calls = {tuple(at["function"] for at in each["frames"][-3:]): each["peak_bytes"] for each in process["stacks"]}
    assert calls == {("first", "helper", "make"): 1000, ("second", "helper", "make"): 3000}
    assert [entry.stack[-2].name for entry in recording.get_still_alive()] == ["first", "second"]
    assert "second (test_trace.py:" in recording.report()


@native_memory
def test_resident_memory_is_split_into_arrays_idle_pages_and_the_rest():
    before = resident()
    with pyws.trace() as recording, pyws.Workspace(initial_size=200 * MIB):
        unseen = b"x" * (100 * MIB)
        kept = np.ones(40 * MIB, "u1")
        np.ones(60 * MIB, "u1")
    report = json.loads(recording.to_json())
    last = report["processes"][0]["samples"][-1]
    assert last["arrays"] + last["idle"] == pytest.approx(kept.nbytes + 60 * MIB, abs=2 * MIB)
    assert last["other"] - before == pytest.approx(len(unseen), abs=10 * MIB)
    assert report["totals"]["peak_resident"] - before > 190 * MIB
