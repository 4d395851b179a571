import itertools
import json
import math
import os
import pty
import subprocess
import termios
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pyws
from pyws._formats import arrays, npz
from pyws._formats.convert import ConversionError
from pyws._formats.streams import bytes_of
from tests.cli.commands import PYWS, run
from tests.formats.libraries import FORMATS, convert, described, library, read, save, write
from tests.support import MIB, native_memory, needs_linux, run_python

CUBE = np.arange(7 * 11 * 13.0).reshape(7, 11, 13)
COMMON = {
    "cube": CUBE,
    "group/fortran": np.asfortranarray(CUBE),
    "group/größe": np.array([1.5, np.nan, -np.inf], "f2"),
    "negative zeros": np.full(5, -0.0),
    "scalar": np.array(2**63, "u8"),
    "empty": np.zeros((0, 3), "i1"),
    "flags": CUBE[0] % 3 == 0,
}
ATTRS = {"step": 3, "title": "größe", "cube/units": "m", "group/lr": 0.1, "none": None, "huge": 2**80, "nul": "a\0b"}
ATTRS |= {"mixed": [1, 2.5], "nested": {"a": [True]}, "grid": [[1, 2], [3, 4]], "words": ["a", "bc"], "no items": []}
ATTRS |= {"digits": "12", "yes": True, "inf": math.inf, "far/away": 1, "long": "x" * 70_000}


def test_its_own_library_reads_what_was_converted(path, suffix, small_pieces):
    arrays = COMMON | {"swapped": CUBE.astype(">i4"), "view": CUBE.transpose(1, 0, 2)[::-1]}
    target = path.with_suffix(suffix)
    assert convert(save(path, arrays), target) == {}
    assert described(read(target)) == described(arrays)


def test_what_its_own_library_wrote_is_converted(path, suffix, small_pieces):
    source = write(path.with_suffix(suffix), {name: each for name, each in COMMON.items() if name != "negative zeros"})
    assert convert(source, path) == {}
    assert described(read(path)) == described(read(source))
    pyws.open(path).verify()


def test_attributes_come_back_with_their_types(path, suffix):
    convert(save(path, {"cube": CUBE, "group/x": CUBE[0, 0]}, ATTRS), path.with_suffix(suffix))
    assert convert(path.with_suffix(suffix), path, overwrite=True) == {}
    assert json.dumps(dict(pyws.open(path).attrs), sort_keys=True) == json.dumps(ATTRS, sort_keys=True)


def test_any_two_formats_convert_directly(tmp_path, small_pieces):
    for one, other in itertools.permutations(FORMATS, 2):
        library(other)
        source = write(tmp_path / f"for{other}{one}", {"x": np.asfortranarray(CUBE)})
        target = tmp_path / f"from{one}{other}"
        assert convert(source, target) == {}
        assert described(read(target)) == described({"x": CUBE})


@given(st.lists(st.tuples(st.integers(1, 9), st.integers(1, 9)), max_size=4), st.integers(1, 400), st.data())
def test_pieces_of_any_shape_and_order_give_the_bytes_of_either_order(axes, size, data):
    shape, chunks = tuple(each[0] for each in axes), tuple(each[1] for each in axes)
    whole, (given_order, order) = np.arange(math.prod(shape), dtype="i2").reshape(shape), data.draw(ORDERS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(arrays, "PIECE_BYTES", size)
        array = replace(arrays.Array.of(whole), order=given_order, chunks=data.draw(st.sampled_from([None, chunks])))
        assert b"".join(bytes_of(array, order, None)) == whole.tobytes(order)


ORDERS = st.tuples(st.sampled_from("CF"), st.sampled_from("CF"))
UNUSUAL = {
    "text": np.array(["größe", ""]),
    "bytes": np.array([b"a\0b", b"\xff"]),
    "dates": np.array(["2020-02-29", "NaT"], "M8[s]"),
    "complex": np.array([1 + 2j]),
    "records": np.array([(1, 2.5)], [("größe", "i2"), ("温度", "f8")]),
    "matrices": np.ones(2, [("m", "f4", (2, 2))]),
    "overlaid": np.ones(2, {"names": ["a", "b"], "formats": ["i4", "i2"], "offsets": [0, 0]}),
    "swapped fields": np.ones(2, [("a", ">i4"), ("b", "<f8")]),
    "reordered": np.array([(1, 2.5)], [("a", "i8"), ("b", "f8")])[["b", "a"]],
    "padded": np.array([(1, 2.5)], np.dtype([("a", "i1"), ("b", "f8")], align=True)),
    "long": np.ones(2, np.longdouble) / 3,
}


def values(array):
    """Without a record's padding."""
    if array.dtype.names:
        return {name: values(array[name]) for name in array.dtype.names}
    return array.dtype.newbyteorder("="), array.tolist()


def test_each_dtype_comes_back_or_is_named(path, suffix):
    arrays = UNUSUAL | {"x": CUBE, "brain": np.ones(2, pytest.importorskip("ml_dtypes").bfloat16)}
    left_out = convert(save(path, arrays), path.with_suffix(suffix))
    assert convert(path.with_suffix(suffix), path, overwrite=True) == {}
    back = read(path)
    assert sorted([*back, *left_out]) == sorted(arrays)
    assert [name for name in back if values(back[name]) != values(arrays[name])] == []
    assert all("has no dtype" in reason for reason in left_out.values())
    held = {"brain"} if suffix == ".safetensors" else {"text", "bytes", "dates", "complex", "records"}
    assert held <= set(back)


def test_each_name_comes_back_or_is_named_and_none_leaves_the_target(tmp_path, suffix):
    names = ["a", "a/b", "a.npy", "../up", "../../up", f"{tmp_path}/abs", "", ".", "b//c", "b\\c", "nul\0", "\udcff"]
    names += ["zarr.json", "__metadata__", "__attrs__", "x" * 300, "\x1b[2J", "pyws.json", "end/", " "]
    arrays = {name: np.array([index]) for index, name in enumerate(names)}
    (directory := tmp_path / "inner").mkdir()
    left_out = convert(save(directory / "in.pyws", arrays), target := directory / f"out{suffix}")
    kept = {name: array for name, array in arrays.items() if name not in left_out}
    assert described(read(target)) == described(kept) != {}
    assert (os.listdir(tmp_path), sorted(os.listdir(directory))) == (["inner"], ["in.pyws", target.name])
    left_out = convert(save(tmp_path / "in.pyws", attrs=dict.fromkeys(names, 1)), target, overwrite=True)
    convert(target, tmp_path / "back.pyws")
    assert sorted([*pyws.open(tmp_path / "back.pyws").attrs, *left_out]) == sorted(names)


def test_a_target_is_replaced_only_when_asked_and_keeps_its_mode(path, suffix):
    target = write(path.with_suffix(suffix), {"old": CUBE})
    target.chmod(0o700)
    with pytest.raises(FileExistsError, match="--overwrite"):
        convert(save(path, {"new": CUBE}), target)
    assert list(read(target)) == ["old"]
    convert(path, target, overwrite=True)
    assert (list(read(target)), target.stat().st_mode & 0o777) == (["new"], 0o700)


def test_a_target_that_appears_meanwhile_stays(path, monkeypatch):
    target, real = path.with_suffix(".npz"), npz.write
    monkeypatch.setattr(npz, "write", lambda *given: (real(*given), target.write_text("theirs")))
    with pytest.raises(ConversionError, match="exists"):
        convert(save(path, {"x": CUBE}), target)
    assert target.read_text() == "theirs"


def test_an_old_directory_returns_if_the_last_step_is_interrupted(path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    target = write(path.with_suffix(".zarr"), {"old": CUBE})
    real = Path.replace
    monkeypatch.setattr(Path, "replace", lambda self, to: (interrupt if to == target else real)(self, to))
    with pytest.raises(KeyboardInterrupt):
        convert(save(path, {"new": CUBE}), target, overwrite=True)
    assert list(read(target)) == ["old"]


def test_overwriting_spares_the_source_and_other_directories(path, tmp_path):
    (tmp_path / "link.npz").symlink_to(save(path, {"x": CUBE}))
    (tmp_path / "papers.npz").mkdir()
    (tmp_path / "papers.npz/thesis").touch()
    for name, cause in ("link.npz", "is the source"), ("papers.npz", "is not replaced"):
        with pytest.raises(FileExistsError, match=cause):
            convert(path, tmp_path / name, overwrite=True)


def test_a_file_that_would_hold_nothing_is_not_written(path):
    with pytest.raises(ConversionError, match="'text': safetensors has no dtype"):
        convert(save(path, {"text": UNUSUAL["text"]}), path.with_suffix(".safetensors"))
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize(
    "source, target, version, cause",
    [
        ("in.pyws", "out.csv", None, "tells no format"),
        ("in.csv", "out.pyws", None, "in.csv' tells no format"),
        ("in.pyws", "out.pyws", None, "same format"),
        ("in.npz", "out.pyws", 1, "only a pyws file has versions"),
        ("in.pyws", "out.npz", "worst", "no version with the tag"),
        ("missing.npz", "out.pyws", None, "No such file.*missing.npz"),
        ("in.pyws", "missing/out.npz", None, "no such directory"),
        ("pipe.npz", "out.pyws", None, "not a regular file"),
    ],
)
def test_a_wrong_request_names_its_cause(tmp_path, source, target, version, cause):
    convert(save(tmp_path / "in.pyws", {"x": CUBE}), tmp_path / "in.npz")
    os.mkfifo(tmp_path / "pipe.npz")
    with pytest.raises((pyws.WorkspaceError, OSError), match=cause):
        convert(tmp_path / source, tmp_path / target, version)


def test_the_command_takes_a_version_by_number_count_or_tag(path):
    ws, target = pyws.Workspace(), path.with_suffix(".npz")
    for step in 1, 2, 3, 4:
        ws.state["x"] = np.array([step])
        ws.save(path, keep=3, tag="best" if step == 1 else None, compress=False)
    for version, step in ("best", 1), ("2", 2), ("-2", 3):
        done = run(*PYWS, "convert", path, target, "--overwrite", "--version", version)
        assert (done.returncode, done.stderr, read(target)["state/x"]) == (0, "", [step])


def test_the_command_names_what_it_left_out_as_text_and_fails(path):
    save(path, {"x": CUBE, "\x1b[2J": UNUSUAL["text"]})
    done = run(*PYWS, "convert", path, path.with_suffix(".safetensors"), "--json")
    facts = json.loads(done.stdout)
    assert (done.returncode, facts["ok"], facts["arrays"], facts["left_out"][0]["name"]) == (1, False, ["x"], "\x1b[2J")
    assert done.stderr == "pyws: left out '\\x1b[2J': safetensors has no dtype <U5\n"


def test_a_missing_library_names_its_extra(path):
    code = "sys.modules['h5py'] = None; sys.argv[1:1] = ['convert']; from pyws._cli import main; sys.exit(main())"
    done = run_python(code, save(path, {"x": CUBE}), path.with_suffix(".h5"), status=1)
    assert done.stderr.endswith("pip install 'pyws-numpy[hdf5]'\n")


def test_a_terminal_shows_progress(path):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    command = [*PYWS, "convert", save(path, {"x": CUBE}), path.with_suffix(".npz")]
    subprocess.run(command, stderr=theirs, check=True, env=os.environ | {"TQDM_MININTERVAL": "0"})
    shown = os.read(ours, 4096)
    os.close(ours), os.close(theirs)
    assert b"converting: 100%" in shown


def test_a_full_disk_names_the_target_and_keeps_the_old_one(path, suffix):
    target = write(path.with_suffix(suffix), {"old": CUBE})
    save(path, {"x": np.random.default_rng(0).random(MIB // 2)})
    code = "limit(resource.RLIMIT_FSIZE, MIB); from pyws._cli import main; sys.exit(main())"
    done = run_python(code, "convert", path, target, "--overwrite", status=1)
    assert done.stderr.startswith(f"pyws: cannot write {str(target)!r}") and done.stderr.count("\n") == 1
    assert (list(read(target)), len(os.listdir(path.parent))) == (["old"], 2)


@needs_linux
@native_memory
def test_memory_does_not_follow_the_size_of_an_array(path, suffix):
    save(path, state={"x": np.ones((4096, 4096), order="F")})
    code = """
        from pathlib import Path
        from tqdm import tqdm
        from pyws._formats import arrays, convert
        __import__(sys.argv[3])
        arrays.PIECE_BYTES, (own, other) = 2 * MIB, map(Path, sys.argv[1:3])
        before = status_bytes("VmHWM")
        for source, target in (own, other), (other, own):
            convert.convert(source, target, None, True, tqdm(disable=True))
        print(max(status_bytes("VmHWM"), resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * KIB) - before)
    """
    assert int(run_python(code, path, path.with_suffix(suffix), FORMATS[suffix]).stdout) < 48 * MIB
    assert pyws.open(path)["state/x"].sum() == 4096 * 4096
