"""Files as other programs really write them, damaged ones, and hostile ones."""

import io
import json
import os
import pickle
import shutil
import struct
import zipfile

import numpy as np
import pytest

import pyws
from pyws._formats import isolation
from pyws._formats.convert import ConversionError
from tests.formats.libraries import convert, described, library, read, save, write

NOISE = np.random.default_rng(0).random(3000)


class Marker:
    """Unpickling it makes a directory."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def refused(source, cause):
    before = sorted(source.parent.iterdir())
    with pytest.raises((ConversionError, pyws.StoreCorruptError), match=cause):
        convert(source, source.with_name("out.npz" if source.suffix == ".pyws" else "out.pyws"))
    assert sorted(source.parent.iterdir()) == before


def largest_file(path):
    return max(filter(os.path.isfile, [path, *path.rglob("*")]), key=os.path.getsize)


def flip_a_bit(path, at=0.5):
    data = bytearray(path.read_bytes())
    data[int(len(data) * at)] ^= 4
    path.write_bytes(data)


@pytest.mark.parametrize("kept", [0, 0.01, 0.5, 0.99])
def test_a_file_that_is_cut_short_is_an_error_that_names_it(path, suffix, kept):
    file = largest_file(source := write(path.with_suffix(suffix), {"x": NOISE}))
    os.truncate(file, int(file.stat().st_size * kept))
    refused(source, f"cannot read .*{source.name}")


@pytest.mark.parametrize("kind", [".pyws", ".npz", ".zarr"])
def test_a_flipped_bit_is_found_where_the_format_has_checksums(path, kind):
    source = save(path, state={"x": NOISE})
    if kind != ".pyws":
        library(kind)
        convert(path, source := path.with_suffix(kind))
    flip_a_bit(largest_file(source))
    refused(source, "state.*x")


def test_a_pickle_in_an_npz_is_named_and_never_loaded(path, tmp_path):
    np.savez(source := path.with_suffix(".npz"), x=NOISE, objects=np.array([Marker(tmp_path / "ran")]))
    with zipfile.ZipFile(source, "a") as archive:
        archive.writestr("notes.txt", "hello")
        archive.writestr("__MACOSX/._x.npy", "\0\5")
    assert list(convert(source, path)) == ["objects", "notes.txt"]
    assert (list(read(path)), (tmp_path / "ran").exists()) == (["x"], False)


@pytest.mark.parametrize("shape", [(1 << 50,), (-1,), (-2, -2), (3,)])
def test_an_npz_whose_shape_is_untrue_is_refused(path, shape):
    np.lib.format.write_array_header_1_0(data := io.BytesIO(), {"descr": "|u1", "fortran_order": False, "shape": shape})
    with zipfile.ZipFile(source := path.with_suffix(".npz"), "w") as archive:
        archive.writestr("x.npy", data.getvalue() + b"1234")
    refused(source, "shape")


def tensor(shape, start, stop, dtype="U8"):
    return json.dumps({"dtype": dtype, "shape": shape, "data_offsets": [start, stop]})


@pytest.mark.parametrize(
    "header, cause",
    [
        (f'{{"a": {tensor([4], 0, 4)}, "b": {tensor([4], 0, 4)}}}', "does not follow"),
        (f'{{"a": {tensor([4], 0, 4)}, "a": {tensor([4], 0, 4)}}}', "a name twice"),
        (f'{{"a": {tensor([1 << 50], 0, 1 << 50)}}}', "cut short"),
        (f'{{"a": {tensor([-2, -2], 0, 4)}}}', "shape"),
        (f'{{"a": {tensor([4.0], 0, 4)}}}', "shape"),
        (f'{{"a": {tensor([2], 0, 2)}}}', "behind its last"),
        ('{"a": {}}', "data_offsets"),
        ("[]", "not a JSON object"),
        pytest.param("[" * 1000_000, "recursion|[Ss]tack", id="deep"),
    ],
)
def test_a_hostile_safetensors_header_is_refused(path, header, cause):
    (source := path.with_suffix(".safetensors")).write_bytes(struct.pack("<Q", len(header)) + header.encode() + b"1234")
    refused(source, cause)


def test_hdf5_as_instruments_write_it(path):
    h5py = library(".h5")
    with h5py.File(source := path.with_suffix(".h5"), "w") as file:
        file["names"], file["title"], file[b"caf\xe9"] = ["größe", "b"], "one", [1]
        file.create_dataset("kinds", data=[1, 0], dtype=h5py.enum_dtype({"OFF": 0, "ON": 1}, "i1"))
        file.create_dataset("vectors", (2,), np.dtype(("f4", (3,))))[...] = np.ones((2, 3))
        file.create_dataset("unwritten", (3,), "i2", fillvalue=-9).attrs["units"] = np.bytes_(b"\xb5m")
        file.create_group("empty")
        file.attrs.update({"range": np.array([1, 2], "f4"), "nothing": h5py.Empty("f")})
    assert convert(source, path) == {}
    assert {name: array.tolist() for name, array in read(path).items()} == {
        "names": ["größe", "b"],
        "title": "one",
        "caf\udce9": [1],
        "kinds": [1, 0],
        "vectors": [[1, 1, 1]] * 2,
        "unwritten": [-9] * 3,
    }
    attrs = {"range": [1, 2], "nothing": None, "empty": {}, "kinds/enum": {"OFF": 0, "ON": 1}}
    assert dict(pyws.open(path).attrs) == attrs | {"unwritten/units": "\udcb5m"}


def test_hdf5_reaches_no_other_file_and_names_what_has_no_array(path, tmp_path):
    h5py, other = library(".h5"), write(tmp_path / "other.h5", {"x": NOISE})
    with h5py.File(source := path.with_suffix(".h5"), "w") as file:
        file["x"], file["link"], file["soft"] = NOISE, h5py.ExternalLink(other, "x"), h5py.SoftLink("/link")
        file["loop"], file.attrs["reference"] = file, file.ref
        file.create_dataset("raw", (8,), "u1", external=[(other, 0, 8)])
        file.create_dataset("ragged", (2,), h5py.vlen_dtype("i4"))
        file.create_dataset("filtered", (2,), "i4", compression=32099, allow_unknown_filter=True)
        (layout := h5py.VirtualLayout(NOISE.shape, "f8"))[:] = h5py.VirtualSource(other, "x", NOISE.shape)
        file.create_virtual_dataset("virtual", layout)
    assert set(convert(source, path)) == {"link", "soft", "loop", "reference", "raw", "ragged", "filtered", "virtual"}
    assert list(read(path)) == ["x"]


@pytest.mark.parametrize("is_text", [False, True])
def test_a_huge_array_that_was_never_written_is_refused_at_once(path, is_text):
    h5py = library(".h5")
    with h5py.File(source := path.with_suffix(".h5"), "w") as file:
        file.create_dataset("x", (1 << 28, 1 << 28), h5py.string_dtype() if is_text else "f8", chunks=(8, 8))
    refused(source, "needs 512.0 PiB")


def test_damage_on_which_hdf5_loops_for_ever_is_an_error(path, monkeypatch):
    monkeypatch.setattr(isolation, "PATIENCE", 0.3)
    with library(".h5").File(source := path.with_suffix(".h5"), "w") as file:
        file.attrs["title"] = "run"
    data = bytearray(source.read_bytes())
    data[data.index(b"GCOL") + 24] = 100  # the length of the first text in the heap
    source.write_bytes(data)
    refused(source, "cannot read")


def test_a_crash_of_hdf5_is_an_error(path, monkeypatch):
    def crash_and_answer(process, *request):
        if request:
            process.kill()
        return answer(process, *request)

    answer = isolation._answer
    monkeypatch.setattr(isolation, "_answer", crash_and_answer)
    refused(write(path.with_suffix(".h5"), {"x": NOISE}), "cannot read 'x' .* its library crashed")


def test_hdf5_attributes_are_on_their_arrays_and_groups(path):
    save(path, {"g/x": NOISE}, {"g/x/units": "m", "title": "run"}, {"step": 3, "w": NOISE})
    h5py = library(".h5")
    convert(path, path.with_suffix(".h5"))
    with h5py.File(path.with_suffix(".h5")) as file:
        assert (file["g/x"].attrs["units"], file.attrs["title"], file["state"].attrs["step"]) == ("m", "run", 3)


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_as_users_keep_it(path, version):
    zarr, source = library(".zarr"), path.with_suffix(".zarr")
    root = zarr.open_group(source, mode="w", zarr_format=version)
    root.create_array("names", shape=(2,), dtype=str)[:] = ["größe", "b"]
    root.create_array("unwritten", shape=(3,), dtype="i2", fill_value=-9)
    root.create_array("lost", data=NOISE)
    with pytest.warns(UserWarning) if version == 3 else io.StringIO():
        zarr.consolidate_metadata(source)
    root.create_array("later", data=NOISE, chunks=(100,), shards=(1000,) if version == 3 else None)
    (source / "lost" / (".zarray" if version == 2 else "zarr.json")).unlink()
    (source / ".DS_Store").touch()
    (source / ".ipynb_checkpoints").mkdir()
    (source / "loop").symlink_to(source)
    assert set(convert(source, path)) == {"lost", "loop"}
    expected = {"names": np.array(["größe", "b"]), "unwritten": np.full(3, -9, "i2"), "later": NOISE}
    assert described(read(path)) == described(expected)
    shutil.copytree(source / "later", lone := path.with_name("lone.zarr"))
    convert(lone, path, overwrite=True)
    assert described(read(path)) == described({"array": NOISE})


@pytest.mark.parametrize(
    "change",
    [
        {"dtype": "|O", "filters": [{"id": "pickle"}]},
        {"dtype": "|O", "filters": [{"id": "vlen-utf8"}], "compressor": {"id": "pickle"}, "fill_value": ""},
    ],
)
def test_a_zarr_codec_that_unpickles_is_never_run(path, tmp_path, change):
    root = library(".zarr").open_group(source := path.with_suffix(".zarr"), mode="w", zarr_format=2)
    for name in "xy":
        root.create_array(name, data=NOISE, compressors=None)
    (source / "y/.zarray").write_text(json.dumps(json.loads((source / "y/.zarray").read_text()) | change))
    (source / "y/0").write_bytes(pickle.dumps(Marker(tmp_path / "ran")))
    assert (list(convert(source, path)), (tmp_path / "ran").exists()) == (["y"], False)


def test_damaged_zarr_metadata_names_its_array(path):
    source = write(path.with_suffix(".zarr"), {"g/x": NOISE})
    (source / "g/x/zarr.json").write_text("{")
    refused(source, "metadata of 'g/x'")
