"""On real, small file systems, which each test mounts in a namespace of its own."""

import os
import re
import subprocess
import textwrap

import pytest

from tests.support import LAYER, linux_layer_only, needs_linux, python_command

FILL = """
os.chdir(sys.argv[1])
def fill_disk():
    with open("filler", "ab", buffering=0) as file:
        for size in (16 * MIB, MIB, 4096):
            try:
                while True:
                    os.posix_fallocate(file.fileno(), os.path.getsize("filler"), size)
            except OSError:
                sync_disk()
def sync_disk():
    subprocess.run(["sync", "--file-system", "."], check=True)
"""
KERNEL = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))

pytestmark = needs_linux


@pytest.fixture
def on_small_disk(tmp_path, system):
    if system == "tmpfs":
        mounted = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=32m none "$0" && exec "$@"', tmp_path]
    else:
        make = f'truncate -s 320M "$0/image" && mkfs.{system} -q "$0/image" >&2'
        mounted = ["unshare", "-m", "sh", "-c", f'{make} && mount -o loop "$0/image" "$0" && exec "$@"', tmp_path]

    def run(code):
        command = python_command("import subprocess" + FILL + textwrap.dedent(code), tmp_path)
        command = [*mounted, "sh", "-c", 'echo mounted && exec "$@"', "sh", *command]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
        (tmp_path / "image").unlink(missing_ok=True)
        if not done.stdout.startswith("mounted"):
            pytest.skip(f"cannot mount {system}: {done.stderr}")
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.mark.parametrize(
    ("system", "place"), [("tmpfs", "."), ("ext4", "."), ("xfs", "."), ("btrfs", "."), ("btrfs", "named")]
)
def test_scratch_stays_writable_and_more_is_a_memory_error(on_small_disk, tmp_path, system, place):
    if system == "btrfs" and KERNEL < (6, 17):
        pytest.skip("this kernel's Btrfs ignores reserved space in a page fault")
    if system == "btrfs" and LAYER != "linux":
        pytest.skip("only the Linux layer turns off copy-on-write in Btrfs")
    output = on_small_disk(f"""
        ws = pyws.workspace(policy_location="MMAP", temp_file_path={place!r})
        arrays = [ws.empty(20_000), ws.zeros(20_000), ws.zeros(10)]
        for value in (1, 2):  # once into reserved space, and once over what the disk has taken
            fill_disk()
            for array in arrays:
                array[:] = value
            sync_disk()
        try:
            with ws:
                np.ones(MIB)
        except MemoryError as error:
            print(error.__notes__)
        os.unlink("filler")
        sync_disk()
        assert ws(np.ones)(MIB).sum() == MIB and all((array == 2).all() for array in arrays)
    """)
    assert "No space left" in output and str(tmp_path) in output


@pytest.mark.parametrize("system", ["tmpfs", "ext4", "xfs"])
def test_a_store_keeps_its_last_commit_and_its_writer_goes_on_once_there_is_room(on_small_disk, tmp_path):
    output = on_small_disk("""
        ws = pyws.load("saved", missing_ok=True)
        ws.arrays["a"] = np.arange(1000)
        ws.save()
        with pyws.open("store", "x") as store:
            store["a"] = np.arange(1000)
            store.commit()
            made = store.create("made", MIB)
            fill_disk()
            made[:] = 1
            big = ws.arrays["a"] = np.ones(MIB, int)
            put, create = lambda: store.update(a=big), lambda: store.create("b", MIB)
            for fail in (put, create, lambda: store.append("a", big), ws.save):
                try:
                    fail()
                except pyws.OutOfMemoryError as error:
                    print(error)
            for path in ("store", "saved"):
                assert list(pyws.open(path)) == ["a"] and np.array_equal(pyws.open(path)["a"], np.arange(1000))
            os.unlink("filler")
            sync_disk()
        store = pyws.open("store")
        store.verify()
        assert store["made"].sum() == MIB and len(store["a"]) == 1000
    """)
    assert output.count("No space left") == output.count(str(tmp_path)) == 4


@pytest.mark.parametrize("system", ["tmpfs", "ext4", "xfs"])
def test_arrays_between_holes_stay_writable_on_a_full_disk(on_small_disk, system):
    if system != "tmpfs" and LAYER != "linux":
        pytest.skip("only the Linux layer keeps holes out of the huge pages of Linux's page cache")
    assert "written" in on_small_disk("""
        ws = pyws.workspace(policy_location="MMAP", temp_file_path=".")
        arrays = [ws.empty(size, "u1") for size in [70_000] * 300 + [100, 5000, 3 * MIB]]
        del arrays[:300:2]
        ws.trim()
        fill_disk()
        for array in arrays:
            array[:] = 1
        print("written")
    """)


@linux_layer_only("it knows the folios of Linux's page cache")
@pytest.mark.parametrize("system", ["ext4", "xfs"])
def test_created_arrays_beside_slack_stay_writable_on_a_full_disk(on_small_disk):
    on_small_disk("""
        with pyws.open("store", "x") as store:
            made = []
            for name in "abcdefghijkl":
                store.append(name, np.ones(1, "u1"))
                store.append(name, np.ones(300 * KIB, "u1"))
                made.append(store.create(name * 2, 1100 * KIB, "u1"))
            sync_disk()
            with open("store", "rb", buffering=0) as file:  # read ahead, it comes back in large folios
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                while file.read(MIB):
                    pass
            fill_disk()
            for array in made:
                array[:] = 1
            os.unlink("filler")
            sync_disk()
        assert all(pyws.open("store")[name * 2].all() for name in "abcdefghijkl")
    """)
