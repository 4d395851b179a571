"""Reads a file in a process of its own. On a damaged file, HDF5's library can crash, or loop for ever."""

import contextlib
import functools
import importlib
import math
import pickle
import signal
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import IO, Any, cast

from pyws._formats.contents import Contents

# The limit is on CPU time within one call of the library, so neither a slow disk nor a long file meets it.
PATIENCE = 5.0  # seconds
SLOWEST_DECODING = 4 << 20  # bytes a second, for which a piece gets more time


def _send(pipe: IO[bytes], message: object) -> None:
    pickle.dump(message, pipe, 5)
    pipe.flush()


def _allow_each_call(seconds: float) -> None:
    """SIGPROF ends the process. The handler that puts it off runs only between calls of compiled code."""
    signal.signal(signal.SIGVTALRM, lambda *_: signal.setitimer(signal.ITIMER_PROF, seconds))
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds / 20, seconds / 20)
    signal.setitimer(signal.ITIMER_PROF, seconds)


def _serve(module: str, path: str, patience: float) -> None:
    """Until the other process ends this one, or is gone."""
    requests, answers = sys.stdin.buffer, sys.stdout.buffer
    try:
        reader = importlib.import_module(module)
        _allow_each_call(patience)
        with reader.read(path) as contents:
            described = {name: replace(array, read=None) for name, array in contents.arrays.items()}
            _send(answers, replace(contents, arrays=described))
            while True:
                name, box = pickle.load(requests)
                array = contents.arrays[name]
                nbytes = max(math.prod(array.piece_shape), math.prod(array.chunks or ())) * array.dtype.itemsize
                _allow_each_call(patience + nbytes / SLOWEST_DECODING)
                _send(answers, array.read(box))
    except Exception as error:
        _send(answers, error)


def _answer(process: "subprocess.Popen[bytes]", *request: object) -> Any:
    try:
        if request:
            _send(cast(IO[bytes], process.stdin), request)
        answer = pickle.load(cast(IO[bytes], process.stdout))
    except (EOFError, pickle.UnpicklingError, BrokenPipeError):
        status = process.wait()
        how = signal.strsignal(-status) if status < 0 else f"exit code {status}"
        fate = "got stuck" if status == -signal.SIGPROF else f"crashed ({how})"
        raise ValueError(f"its library {fate}, so the file is probably damaged") from None
    if isinstance(answer, Exception):
        raise answer
    return answer


@contextlib.contextmanager
def read(module: str, path: str) -> Iterator[Contents]:
    """As the module's own `read`."""
    command = [sys.executable, "-P", "-m", __name__, module, path, str(PATIENCE)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as process:
        try:
            contents: Contents = _answer(process)
            for name, array in contents.arrays.items():
                contents.arrays[name] = replace(array, read=functools.partial(_answer, process, name))
            yield contents
        finally:
            process.kill()
            with contextlib.suppress(BrokenPipeError):  # a request may be left in the buffer
                cast(IO[bytes], process.stdin).close()


if __name__ == "__main__":
    _serve(sys.argv[1], sys.argv[2], float(sys.argv[3]))
