"""`pyws ls`, `pyws verify` and `pyws compact`."""

import fcntl
import json
import os
import struct
import subprocess
import sys
import termios
from pathlib import Path

import numpy as np
import pytest

import pyws
from tests.cli.commands import PYWS, run
from tests.store.contents import contents_at, write
from tests.support import MIB


def test_ls_lists_arrays_and_attrs_and_escapes_control_characters(path):
    with pyws.open(path, "x") as store:
        store["\x1b[2Jgrid é"] = np.ones((2, 3), "f4")
        store.attrs["step"] = 7
    text = run(
        Path(sys.executable).with_name("pyws"), "ls", path, env=os.environ | {"PYTHONIOENCODING": "ascii"}
    ).stdout
    assert "\\x1b[2Jgrid \\xe9  float32  (2, 3)  24 B" in text
    assert "step       7" in text
    facts = json.loads(run(*PYWS, "ls", "--json", path).stdout)
    assert facts["arrays"] == [{"name": "\x1b[2Jgrid é", "dtype": "float32", "shape": [2, 3], "nbytes": 24}]
    assert facts["attrs"] == {"step": 7}


def test_verify_and_compact_tell_damage_by_their_exit_code(path):
    write(path, good=np.ones(5), bad=np.full(5, 0x1122334455667788))
    done = run(*PYWS, "verify", path)
    assert (done.returncode, done.stderr) == (0, "")
    path.write_bytes(damaged := path.read_bytes().replace(b"\x88\x77\x66", b"\x89\x77\x66", 1))
    done = run(*PYWS, "verify", path, "--json")
    assert (done.returncode, json.loads(done.stdout)["damaged"]) == (1, ["bad"])
    done = run(*PYWS, "compact", path)
    assert (done.returncode, "'bad'" in done.stderr) == (1, True)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (damaged, [path])


def test_compact_shrinks_the_file_and_keeps_everything(path):
    ws = pyws.Workspace(max_size=MIB)
    ws.arrays.update(a=np.asfortranarray(np.ones((512, 256))))
    ws.attrs["step"] = 1
    ws.save(path)
    ws.arrays["a"] += 1
    ws.save(path)
    before, reader = contents_at(path), pyws.open(path)
    facts = json.loads(run(*PYWS, "compact", "--json", path).stdout)
    assert facts["bytes_before"] > 2 * MIB > 1.05 * MIB > facts["bytes_after"] == path.stat().st_size
    assert (contents_at(path), pyws.load(path).config, reader["a"].all()) == (before, ws.config, True)
    write(path, b=[1])
    reader.refresh()
    assert "b" in reader


def test_ls_shows_tags(path):
    ws = pyws.Workspace()
    ws.save(path, tag="best")
    ws.save(path)
    assert [line.split()[3:] for line in run(*PYWS, "ls", path).stdout.splitlines()[-2:]] == [["best", "{}"], ["{}"]]
    assert [each["tags"] for each in json.loads(run(*PYWS, "ls", "--json", path).stdout)["history"]] == [["best"], []]


@pytest.mark.parametrize("size", [(24, 80), (0, 0)], ids=["a window", "a terminal of no size"])
@pytest.mark.parametrize("command", ["verify", "compact"])
def test_a_terminal_gets_a_progress_bar(path, command, size):
    write(path, a=np.ones(5))
    screen, terminal = os.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", *size, 0, 0))
    subprocess.run([*PYWS, command, path], stderr=terminal, check=True)
    os.write(terminal, b"end")
    shown = b""
    while not shown.endswith(b"end"):
        shown += os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    assert f"{command}ing:   0%".encode() in shown
