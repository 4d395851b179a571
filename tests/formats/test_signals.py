"""A signal ends `pyws convert` wherever it arrives, and leaves the old target or the new one, and nothing else."""

import json
import os
import signal
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

from pyws._formats.arrays import Array
from pyws._formats.streams import bytes_of
from tests.formats.libraries import read, save, write
from tests.support import run_python

OLD, NEW = {"old": np.arange(3.0)}, {"new": np.asfortranarray(np.arange(600.0).reshape(20, 30))}


@pytest.mark.parametrize(
    ("number", "status", "share"),
    [
        (signal.SIGTERM, -signal.SIGTERM, 0),
        (signal.SIGHUP, -signal.SIGHUP, 1),
        (signal.SIGINT, 128 + signal.SIGINT, 0.5),
    ],
)
def test_after_a_signal_no_piece_is_read_and_the_old_target_stays(path, suffix, number, status, share):
    target = write(path.with_suffix(suffix), OLD)
    code = f"""
        import signal
        from pyws import _cli, _progress
        from pyws._formats import arrays
        signal.signal(signal.SIGHUP, signal.SIG_DFL), signal.signal(signal.SIGINT, signal.default_int_handler)

        def update(bar, nbytes):
            bar.n += nbytes
            if bar.n >= {share} * bar.total:
                print("signalled", flush=True)
                signal.raise_signal({number})

        _progress.Bar.update, arrays.PIECE_BYTES = update, 1000
        sys.exit(_cli.main())
    """
    done = run_python(code, "convert", save(path, NEW), target, "--overwrite", status=status)
    assert (done.stdout, done.stderr) == ("signalled\n", "")
    assert (list(read(target)), len(os.listdir(path.parent))) == (["old"], 2)


@pytest.mark.usefixtures("small_pieces")
def test_an_array_that_was_reordered_in_scratch_can_be_stopped_too(tmp_path):
    array = replace(Array.of(NEW["new"]), order="F", before_piece=(check := Mock()))
    next(pieces := bytes_of(array, "C", str(tmp_path)))
    check.side_effect = InterruptedError
    with pytest.raises(InterruptedError):
        next(pieces)


def test_sigterm_in_any_function_that_runs_beside_a_draft(path):
    """Also in those of the standard library, where an exception is swallowed or leaves an object half built."""
    code = """
        import itertools, json, signal, zipfile
        from pathlib import Path
        import pyws._cli.convert, pyws._formats.npz
        from pyws._cli import main
        target, endings = Path(sys.argv[3]), set()
        os.fsync = os.fdatasync = int

        def signal_at(number):
            seen = set()

            def trace(frame, event, _):
                if seen or frame.f_code.co_name == "drafting":
                    seen.add(frame.f_code)
                    if len(seen) == number:
                        sys.settrace(None)
                        os.write(1, b"signalled")
                        signal.raise_signal(signal.SIGTERM)

            sys.settrace(trace)

        for number in itertools.count(1):
            np.savez(target, old=1)
            ours, theirs = os.pipe()
            if not (child := os.fork()):
                os.dup2(theirs, 1)
                signal_at(number)
                os._exit(main())
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            os.close(theirs)
            with open(ours, "rb") as output, np.load(target) as arrays:
                if b"signalled" not in output.read():
                    break
                endings.add((status, len(os.listdir(target.parent)), *arrays))
        print(json.dumps(sorted(endings)))
    """
    done = run_python(code, "convert", save(path, NEW), path.with_suffix(".npz"), "--overwrite")
    assert json.loads(done.stdout) == [[-signal.SIGTERM, 2, "new"], [-signal.SIGTERM, 2, "old"]]
