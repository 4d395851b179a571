"""However a run of `steps` is stopped, the resumed run is the same run."""

import contextlib
import datetime
import itertools
import signal
import time
import types

import numpy as np
import pytest
import tqdm

import pyws
from pyws._workspace import steps
from tests.support import on_thread, run_python


def saved_steps(path):
    return [each.attrs["step"] for each in pyws.history(path)]


def started(path):
    return pyws.load(path, missing_ok=True)


def test_it_saves_between_steps_and_at_the_end_and_then_has_nothing_left(path):
    ws = started(path)
    for step in ws.steps(10, save_every=4, keep=9):
        assert (pyws.current(), ws.attrs["step"], ws.stats.cycles) == (ws, step, step)
        ws.state["last"] = step
    assert saved_steps(path) == [4, 8, 10]
    assert [pyws.load(path, version=number).state["last"] for number in (1, 2, 3)] == [3, 7, 9]
    assert (list(pyws.load(path).steps(10)), list(pyws.load(path).steps(12)), pyws.current()) == ([], [10, 11], None)
    assert saved_steps(path) == [4, 8, 10, 12]


@pytest.mark.parametrize("every", ["5min", "300 s", "5m", datetime.timedelta(minutes=5)], ids=str)
def test_it_saves_by_the_clock(path, monkeypatch, every):
    ws = started(path)
    monkeypatch.setattr(steps, "time", types.SimpleNamespace(monotonic=lambda: 100 * ws.attrs.get("step", 0)))
    assert len(list(ws.steps(7, save_every=every, keep=9))) == 7
    assert saved_steps(path) == [3, 6, 7]


@pytest.mark.parametrize(
    "arguments", [{"save_every": each} for each in (0, 1.5, "5", "soon", True)] + [{"total": 1.5}], ids=str
)
def test_a_bad_argument_is_refused_at_the_call(path, arguments):
    ws = started(path)
    with pytest.raises(pyws.ConfigurationError, match="must be"):
        ws.steps(**{"total": 5} | arguments)


def test_what_could_never_be_saved_fails_before_the_first_step(path):
    ws = started(path)
    with pytest.raises(pyws.ConfigurationError, match="needs a path"):
        pyws.Workspace().steps(5)
    with pytest.raises(ValueError, match="keep"):
        ws.steps(5, keep=0)
    ws.state["opaque"] = object()
    with pytest.raises(TypeError, match="pickle"):
        ws.steps(5)
    pyws.Workspace().save(path)
    with pytest.raises(pyws.StoreConflictError):
        ws.steps(5, allow_pickle=True)
    path.write_text("notes")
    with pytest.raises(pyws.StoreCorruptError, match="not a pyws file"):
        ws.steps(5, allow_pickle=True)


def test_a_save_of_ones_own_counts_the_step_and_does_not_move_the_run(path):
    ws = started(path)
    for step in ws.steps(5):
        if step == 2:
            ws.save(best := path.with_name("best.pyws"))
    assert (saved_steps(best), saved_steps(path)) == ([3], [5])


@pytest.mark.parametrize(
    "wrap", [iter, enumerate, lambda each: tqdm.tqdm(each, disable=True)], ids=["bare", "enumerate", "tqdm"]
)
@pytest.mark.parametrize("way", ["break", "return", "exception"])
def test_a_step_that_is_left_is_not_saved_and_a_later_save_counts_it_unless_it_failed(path, way, wrap):
    ws = started(path)

    def run():
        for _ in wrap(ws.steps(9, save_every=2)):
            if ws.attrs["step"] == 3 and way == "break":
                break
            if ws.attrs["step"] == 3 and way == "return":
                return way
            if ws.attrs["step"] == 3:
                raise KeyError

    with contextlib.suppress(KeyError):
        run()
    assert (saved_steps(path), pyws.current(), signal.getsignal(signal.SIGTERM)) == ([2], None, signal.SIG_DFL)
    ws.save()
    ws.save()
    assert saved_steps(path) == [3 if way == "exception" else 4]


def test_a_further_loop_does_not_repeat_the_step_of_a_break(path):
    ws = started(path)
    for step in ws.steps(5):
        if step == 2:
            break
    assert list(ws.steps(5)) == [3, 4]


@pytest.mark.parametrize(
    "cut",
    [
        lambda each: itertools.islice(each, 3),
        lambda each: zip("abc", each, strict=False),
        lambda each: zip(each, "abc", strict=False),
    ],
    ids=["islice", "zip ahead of it", "zip behind it"],
)
def test_after_a_loop_that_was_cut_short_the_count_is_never_guessed(path, cut):
    ws = started(path)
    for _ in cut(ws.steps(9)):
        pass
    for go_on in ws.save, lambda: ws.steps(9):
        with pytest.raises(pyws.ConfigurationError, match="cut short"):
            go_on()
    ws.attrs["step"] = 3
    ws.save()
    assert saved_steps(path) == [3]


RUN = """
    import signal
    signal.signal(signal.SIGINT, signal.default_int_handler)
    ws = pyws.load(sys.argv[1], missing_ok=True)
    ws.state.setdefault("u", np.zeros(3))
    ws.state.setdefault("rng", np.random.default_rng(0))
    for step in ws.steps(20, save_every=5):
        ws.state["u"] = ws.state["u"] + 1
        for name in sys.argv[2:] if step == 7 else ():
            signal.raise_signal(getattr(signal, name))
        ws.state["u"] = ws.state["u"] * ws.state["rng"].random()
"""


@pytest.mark.parametrize(
    ("signals", "finished"), [("SIGTERM", 8), ("SIGINT", 8), ("SIGTERM SIGTERM", 8), ("SIGINT SIGINT", 5)]
)
def test_a_signal_ends_the_run_between_two_steps_and_it_resumes_to_the_same_bits(path, signals, finished):
    run_python(RUN, whole := path.with_name("whole.pyws"))
    run_python(RUN, path, *signals.split(), status=-getattr(signal, signals.split()[0]))
    assert saved_steps(path) == [finished]
    run_python(RUN, path)
    assert pyws.load(path).state["u"].tobytes() == pyws.load(whole).state["u"].tobytes()


@pytest.fixture
def on_sigterm():
    before = signal.getsignal(signal.SIGTERM)
    yield lambda handler: signal.signal(signal.SIGTERM, handler)
    signal.signal(signal.SIGTERM, before)


def test_a_programs_own_handler_runs_after_the_save_and_may_let_the_run_go_on(path, on_sigterm):
    ws = started(path)
    seen = []
    on_sigterm(lambda *_: seen.append(saved_steps(path)))
    for step in ws.steps(6):
        if step in (1, 3):
            signal.raise_signal(signal.SIGTERM)
    assert (seen, saved_steps(path)) == ([[2], [4]], [6])


def test_a_signal_is_not_lost_with_a_step_that_is_left(path, on_sigterm):
    ws = started(path)

    def stop(*_):
        raise TimeoutError

    on_sigterm(stop)
    with pytest.raises(TimeoutError):
        for _ in ws.steps(6):
            signal.raise_signal(signal.SIGTERM)
            break
        time.sleep(60)


def test_a_forked_worker_can_still_be_terminated(path):
    code = """
        import signal
        for _ in pyws.load(sys.argv[1], missing_ok=True).steps(1):
            if not os.fork():
                signal.raise_signal(signal.SIGTERM)
                os._exit(0)
            assert os.waitstatus_to_exitcode(os.wait()[1]) == -signal.SIGTERM
    """
    run_python(code, path)


def test_it_runs_in_any_thread_and_its_arrays_come_from_the_workspace(path):
    ws = started(path)
    assert on_thread(lambda: [pyws.workspace_of(np.ones(100_000)) for _ in ws.steps(2)]) == [ws, ws]
    assert saved_steps(path) == [2]


def test_its_progress_bar_leaves_the_start_method_of_processes_open(path):
    code = """
        import multiprocessing
        for _ in pyws.load(sys.argv[1], missing_ok=True).steps(2, progress=True):
            pass
        print(multiprocessing.get_start_method(allow_none=True))
    """
    assert run_python(code, path).stdout == "None\n"


@pytest.mark.parametrize("is_terminal", [False, True])
def test_it_shows_progress_on_a_terminal(path, capsys, monkeypatch, is_terminal):
    ws = started(path)
    monkeypatch.setattr("sys.stderr.isatty", lambda: is_terminal)
    ws.attrs["step"] = 2
    list(ws.steps(5))
    assert ("5/5" in capsys.readouterr().err) == is_terminal
