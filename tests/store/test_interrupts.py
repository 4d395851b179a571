"""An exception at every line of every change, a failure of every system call, and saves from signal handlers."""

import contextlib
import errno
import fcntl
import itertools
import os
import sys
import threading

import numpy as np
import pytest

import pyws
from pyws._cli import files
from tests.store.contents import contents, contents_at, create, damage, everything_at, ramp, write
from tests.support import MIB, ROOT, run_python, system_call

pytestmark = [pytest.mark.usefixtures("without_syncs"), pytest.mark.filterwarnings("ignore::RuntimeWarning")]

# These only compute, so an exception inside one is the same as one at its call.
PURE = ("extents", "entry", "catalogue", "blocks", "chunks", "dtypes", "format", "values", "rows")
PURE += ("format1", "layout", "spans", "ties", "keeping", "compression", "encoding", "decoding", "effort", "codecs")
SYSTEM_CALLS = (
    "open pread pwrite fstat stat ftruncate posix_fallocate fdatasync fsync replace unlink fchown fchmod listdir"
)


@contextlib.contextmanager
def at_line(number, act, fired):
    """Call `act` before the nth line that the store runs. A line counts only the first three times."""
    counter, visits = itertools.count(), {}

    def trace(frame, event, _):
        code = frame.f_code
        if "pyws/_store/" not in code.co_filename or code.co_name == "__del__":
            return None
        if os.path.basename(code.co_filename)[:-3] in PURE and not code.co_qualname.startswith("Space"):
            return None
        place = code, frame.f_lineno
        visits[place] = visits.get(place, 0) + 1
        if event == "line" and visits[place] <= 3 and next(counter) == number:
            fired.append(place)
            act()
        return trace

    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(None)


@contextlib.contextmanager
def interrupted(number, fired):
    def interrupt():
        raise KeyboardInterrupt

    with contextlib.suppress(KeyboardInterrupt), at_line(number, interrupt, fired):
        yield


@contextlib.contextmanager
def failing(number, fired):
    counter = itertools.count()
    with contextlib.suppress(OSError), pytest.MonkeyPatch.context() as patch:
        for module, name in [(fcntl, "fcntl"), *map(system_call, SYSTEM_CALLS.split())]:

            def call(*arguments, real=getattr(module, name), **options):  # noqa: B008
                if next(counter) == number:
                    fired.append(real)
                    raise OSError(errno.EIO, "Input/output error")
                return real(*arguments, **options)

            patch.setattr(module, name, call)
        yield


def each_point(trouble):
    for number in itertools.count():
        yield number, trouble(number, fired := [])
        if not fired:
            assert number > 0 or trouble is failing
            return


CHANGES = {
    "put": lambda store: store.update(keep=ramp(500, 3), new=ramp(9)),
    "put blocks": lambda store: store.__setitem__("big", np.where(ramp(70_000) == 5, 0, ramp(70_000))),
    "create": lambda store: store.create("keep", 700, "i4"),
    "append": lambda store: store.append("big", ramp(5)),
    "append to created": lambda store: store.append("made", ramp(5)),
    "write": lambda store: store.write("big", slice(3, 9), 1),
    "delete": lambda store: store.__delitem__("keep"),
    "put zeros": lambda store: store.__setitem__("big", np.where(ramp(70_000) < 40_000, 0, 1)),
    "commit": pyws.Store.commit,
    "commit and tidy": lambda store: (store.pop("big", None) is None, store.commit()),
    "rollback": pyws.Store.rollback,
    "close": pyws.Store.close,
}


@pytest.mark.slow
@pytest.mark.parametrize("trouble", [interrupted, failing])
@pytest.mark.parametrize("name", CHANGES)
def test_a_handle_stays_whole_or_refuses_whatever_stops_a_change(path, name, trouble):
    write(path, big=ramp(70_000), keep=ramp(500))
    start, old = path.read_bytes(), contents_at(path)

    def prepared():
        path.unlink()
        path.write_bytes(start)
        store = pyws.open(path, "a")
        store["keep"] = ramp(500, 1)
        create(store)
        owners[:] = [store.create("live", 600, "i4")]  # each commit takes a copy of it
        owners[0][:] = 1
        return store

    owners = []

    with prepared() as store:
        staged = contents(store)
        CHANGES[name](store)
    allowed = [old, staged, contents_at(path)]
    for number, trouble_ahead in each_point(trouble):
        store = prepared()
        held = [store["keep"], pyws.open(path)["keep"]] if number % 3 == 0 else []
        with trouble_ahead:
            CHANGES[name](store)
        assert contents_at(path) in allowed
        try:
            if number % 2 and "closed" not in repr(store):
                for extra in range(3):
                    store[f"extra{extra}"] = ramp(500, 9)
                    store.commit()
                for extra in range(3):
                    del store[f"extra{extra}"]
                is_sealed = name == "close" and not owners[0].flags.writeable  # so no write to it can be lost
                if "live" in store and not is_sealed:
                    owners[0][:] = 2
                    assert (store["live"] == 2).all()
                    owners[0][:] = 1
            store.close()
        except pyws.StoreUnusableError:
            assert trouble is failing or name == "close"
            with contextlib.suppress(pyws.StoreUnusableError):
                store.close()
        assert contents_at(path) in allowed
        write(path, more=ramp(500, 7))
        assert [array[0] for array in held] == [1, 0][: len(held)]
        assert "more" in contents_at(path)[0]


def saved(step):
    ws = pyws.Workspace(id="saved")
    ws.arrays["u"] = np.where(ramp(70_000) == 5, step, ramp(70_000))
    ws.attrs["step"], ws.state["x"] = step, (step, ramp(2, step), ws.arrays["u"][3:9])
    return ws


def cut_short(path):
    saved(1).save(path)
    os.truncate(path, 9000)


def write_anew(path):
    with pyws.open(path, "w") as store:
        store["a"] = ramp(5)


COMMANDS = {
    "first save": (lambda path: None, lambda path: saved(2).save(path)),
    "save": (lambda path: saved(1).save(path, keep=2), lambda path: saved(2).save(path)),
    "save after going back": (
        lambda path: [saved(n).save(path, keep=3) for n in range(3)],
        lambda path: pyws.load(path, version=1).save(),
    ),
    "compressed save that moves a tag": (
        lambda path: [pytest.importorskip("numcodecs"), saved(1).save(path, compress=True, tag="best")],
        lambda path: saved(2).save(path, tag="best"),
    ),
    "save without waiting": (lambda path: saved(1).save(path), lambda path: saved(2).save(path, wait=False).result()),
    "upgrade": (
        lambda path: path.write_bytes((ROOT / "tests/fixtures/workspace-v1.pyws").read_bytes()),
        lambda path: saved(2).save(path, keep=2),
    ),
    "save over damage": (cut_short, lambda path: saved(2).save(path)),
    "w over a foreign file": (lambda path: path.write_text("notes"), write_anew),
    "compact": (lambda path: [saved(n).save(path, keep=2) for n in range(3)], lambda path: files.compact(path, False)),
}


def state_of(path):
    try:
        return everything_at(path)
    except (pyws.StoreCorruptError, FileNotFoundError) as error:
        is_nothing = (
            isinstance(error, FileNotFoundError) or "nothing was saved" in str(error) or not path.stat().st_size
        )
        return None if is_nothing else path.read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("trouble", [interrupted, failing])
@pytest.mark.parametrize("name", COMMANDS)
def test_a_file_stays_whole_whatever_stops_a_command(path, name, trouble):
    prepare, command = COMMANDS[name]
    prepare(path)
    start, old = path.read_bytes() if path.exists() else None, state_of(path)
    command(path)
    allowed = [old, state_of(path)]
    for _, trouble_ahead in each_point(trouble):
        path.unlink(missing_ok=True)
        if start is not None:
            path.write_bytes(start)
        with trouble_ahead:
            command(path)
        [thread.join() for thread in threading.enumerate() if thread.name == "pyws save"]
        assert state_of(path) in allowed
        command(path)
        assert (state_of(path)[-1], list(path.parent.iterdir())) == (allowed[1][-1], [path])


@pytest.mark.slow
@pytest.mark.parametrize(("exits", "handler_waits"), [(False, True), (True, True), (False, False)])
@pytest.mark.parametrize(("start", "wait"), [("save", True), ("save", False), ("save over damage", True)])
def test_a_save_from_a_handler_wins_at_every_line_of_another(path, start, wait, exits, handler_waits):
    def handler():
        ws.attrs["step"] = 3
        ws.save(path, wait=handler_waits)
        if exits:
            raise SystemExit

    for number in itertools.count():
        path.unlink(missing_ok=True)
        COMMANDS[start][0](path)
        ws, fired = saved(2), []
        with contextlib.suppress(SystemExit), at_line(number, handler, fired):
            future = ws.save(path, wait=wait)
            assert wait or future.result() is None
        if not fired:
            break
        assert (everything_at(path)[-1][1], list(path.parent.iterdir())) == ({"step": 3}, [path])
    assert number > 100


@pytest.mark.parametrize("then", ["sys.exit(7)", "None"])
def test_a_sigterm_handler_saves_during_the_first_save(path, then):
    code = f"""
        import signal
        ws = pyws.Workspace()
        ws.arrays["u"] = np.full(MIB, 2.0)
        def handler(*_):
            os.pwrite = write
            ws.arrays["u"][:], ws.attrs["by"] = 1, "handler"
            ws.save()
            {then}
        signal.signal(signal.SIGTERM, handler)
        write = os.pwrite
        os.pwrite = lambda fd, data, offset: (offset > 2 * MIB and signal.raise_signal(15), write(fd, data, offset))[1]
        ws.save(sys.argv[1])
        sys.exit(7)
    """
    run_python(code, path, status=7)
    ws = pyws.load(path, verify=True)
    assert (ws.attrs["by"], (ws.arrays["u"] == 1).all()) == ("handler", True)


@pytest.mark.parametrize("call", ["pwrite", "fdatasync", "pread"])
def test_a_handlers_own_error_comes_through_as_it_is(path, monkeypatch, call):
    timeout = TimeoutError("out of time")

    def expire(*_):
        raise timeout

    saved(1).save(path)
    monkeypatch.setattr(*system_call(call), expire)
    with pytest.raises(TimeoutError) as caught:
        saved(2).save(path)
    assert (caught.value, str(timeout)) == (timeout, "out of time")


@pytest.mark.parametrize("wait", [True, False])
def test_a_save_that_a_handlers_background_save_takes_over_returns_only_once_that_is_committed(path, monkeypatch, wait):
    ws, futures = saved(1), []
    ws.save(path)

    def interrupt(*arguments):
        monkeypatch.undo()
        futures.append(ws.save(wait=False))
        assert futures[0].done()
        return os.pwrite(*arguments)

    ws.attrs["step"] = ws.arrays["u"][0] = 2
    monkeypatch.setattr(os, "pwrite", interrupt)
    ws.save(wait=wait)
    assert (futures[0].result(), pyws.history(path)[-1].attrs) == (None, {"step": 2})
    assert ws.save(wait=False).result() is None


def test_a_handler_cannot_use_a_store_that_it_interrupted(path, monkeypatch):
    with pyws.open(path, "x") as store, monkeypatch.context() as patch:
        patch.setattr(os, "pwrite", lambda *_: store.commit())
        with pytest.raises(OSError, match="signal handler"):
            store["a"] = ramp(1)


def test_an_array_that_another_thread_changes_is_saved_with_its_own_checksum(path):
    ws, stop = pyws.Workspace(), threading.Event()
    ws.arrays.update(u=np.zeros(MIB), small=np.zeros(10_000))

    def scribble():
        while not stop.is_set():
            for array in ws.arrays.values():
                array += 1

    (thread := threading.Thread(target=scribble)).start()
    try:
        for _ in range(10):
            ws.save(path)
            pyws.open(path).verify()
    finally:
        stop.set()
        thread.join()


@pytest.mark.parametrize("change", ["unlink", "rename over", "copy over"])
def test_a_commit_to_a_file_that_lost_its_path_is_an_error(path, change):
    write(other := path.with_name("other"), theirs=ramp(1))
    write(path, a=ramp(1))
    store = pyws.open(path, "a")
    store["b"] = ramp(1)
    {"unlink": path.unlink, "rename over": lambda: other.replace(path)}.get(
        change, lambda: path.write_bytes(other.read_bytes())
    )()
    with pytest.raises(OSError, match="while") as caught:
        store.close()
    assert caught.value.filename == str(path)


@pytest.mark.parametrize("length", [50, 100_000])
def test_damaged_bytes_never_get_a_fresh_checksum(path, length):
    write(path, good=ramp(5), bad=np.full(length, 0x1122334455667788))
    damage(path, b"\x88\x77\x66")
    ws, other = pyws.load(path, mmap=True, verify=False), path.with_name("other")
    ws.arrays["bad"][-1] = 0
    for store_again in (
        ws.save,
        lambda: ws.save(other),
        lambda: write(other, b=pyws.open(path, verify=False)["bad"][:9]),
    ):
        with pytest.raises(pyws.StoreCorruptError, match="'bad'"):
            store_again()
    ws.arrays["bad"] = np.full(length, 0x1122334455667788)
    ws.save()
    pyws.open(path).verify()
