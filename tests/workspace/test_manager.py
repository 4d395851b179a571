import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pyws
from pyws import WorkspaceConfiguration as Config
from tests.support import MIB, filled, on_thread, proc_file, run_python


def test_an_id_names_one_workspace_in_each_thread(manager):
    barrier = threading.Barrier(20)

    def default(_):
        barrier.wait(60)
        assert manager.get_workspace_for_current_thread() is pyws.workspace("DefaultWorkspace")
        return pyws.workspace()

    with ThreadPoolExecutor(20) as executor:
        assert len(set(executor.map(default, range(20)))) == 20
    pyws.Workspace(id="private")
    assert manager.get_all_workspaces_for_current_thread() == []


def test_a_second_configuration_for_an_id_is_an_error_unless_it_agrees(manager):
    ws = pyws.workspace("id", max_size="1MiB", steps_number=3)
    assert ws is pyws.workspace("id") is pyws.workspace("id", max_size=MIB) is pyws.workspace("id", ws.config)
    for disagree in (
        lambda: pyws.workspace("id", max_size=5),
        lambda: manager.get_and_activate_workspace("id", Config()),
    ):
        with pytest.raises(pyws.ConfigurationError, match=r"max_size=1048576.*replace=True"):
            disagree()
    kept = ws.zeros(3)
    for impossible in ({"max_size": -1}, {"device_id": 99}):
        with pytest.raises(pyws.WorkspaceError):
            pyws.workspace("id", replace=True, **impossible)
    assert pyws.workspace("id") is ws
    assert pyws.workspace("id", max_size=5, replace=True).config.max_size == 5
    assert kept.tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    "call", [lambda: pyws.workspace(3), lambda: pyws.workspace(Config()), lambda: pyws.Workspace("id")]
)
def test_arguments_in_the_wrong_place_are_named(call):
    with pytest.raises(pyws.ConfigurationError, match=r"id must be a str|config must be"):
        call()


def test_get_and_activate_opens_once_for_with_or_close(manager):
    with manager.get_and_activate_workspace("id") as ws:
        with ws:
            pass
        assert manager.check_if_workspace_exists_and_active("id")
    assert not ws.is_active
    assert manager.get_and_activate_workspace("id") is ws
    with pyws.workspace("id"):  # as a helper function might
        pass
    assert ws.is_active
    ws.close()
    assert ws.stats.cycles == 2


def test_a_decorated_call_or_a_second_activation_does_not_take_the_first_one_over(manager):
    ws = manager.get_and_activate_workspace("id")
    assert pyws.scoped("id")(pyws.current)() is ws(pyws.current)() is ws
    with manager.get_and_activate_workspace("id"):
        pass
    assert ws.stats.cycles == 0
    with ws:
        pass
    assert (pyws.current(), ws.stats.cycles) == (None, 1)


def test_create_register_list_and_destroy(manager, capsys):
    fresh, named = manager.create_new_workspace(), manager.create_new_workspace("named", Config(), 0)
    with pytest.raises(pyws.ConfigurationError, match="exists"):
        manager.create_new_workspace("named")
    foreign = on_thread(pyws.workspace, "foreign")
    manager.set_workspace_for_current_thread(foreign)
    manager.set_workspace_for_current_thread(foreign, "\x1balias")
    assert manager.get_all_workspaces_ids_for_current_thread() == [fresh.id, "named", "foreign", "\x1balias"]
    assert manager.get_all_workspaces_for_current_thread() == [fresh, named, foreign, foreign]
    assert not foreign.is_active
    named(filled)(MIB)
    manager.print_allocation_statistics_for_current_thread()
    header, _, row, _, alias = capsys.readouterr().out.splitlines()
    assert ("peak_bytes" in header, "1.0 MiB" in row, alias[:9]) == (True, True, "\\x1balias")
    on_thread(manager.destroy_workspace, foreign)
    pyws.workspace()
    manager.destroy_workspace()
    manager.destroy_workspace()
    with named, pytest.raises(pyws.ScopeError):
        manager.destroy_all_workspaces_for_current_thread()
    assert manager.get_all_workspaces_for_current_thread() == [fresh, named]
    manager.destroy_all_workspaces_for_current_thread()
    assert not manager.check_if_workspace_exists("named")


def test_queries_make_nothing(manager):
    assert not manager.check_if_workspace_exists()
    assert not manager.check_if_workspace_exists_and_active("id")
    assert not manager.any_workspace_active_for_current_thread()
    with pyws.Workspace():
        assert manager.any_workspace_active_for_current_thread()
        with manager.scope_out_of_workspaces():
            assert not manager.any_workspace_active_for_current_thread()
    assert manager.get_all_workspaces_ids_for_current_thread() == []


def test_ids_differ_across_forked_processes():
    code = "os.fork() and os.wait(); print(pyws.get_workspace_manager().get_uuid())"
    assert len(set(run_python(code).stdout.split())) == 2


def test_the_default_configuration_is_for_later_workspaces_in_every_thread(manager):
    early = pyws.workspace("early")
    manager.set_default_workspace_configuration(Config(max_size=MIB))
    assert on_thread(pyws.workspace).config.max_size == pyws.Workspace(steps_number=3).config.max_size == MIB
    assert pyws.workspace("early") is early
    assert early.config.max_size == 0


@pytest.mark.filterwarnings("error")
def test_spill_everything_spills_and_learns_nothing(manager):
    ws = pyws.Workspace(policy_spill="FAIL", policy_allocation="STRICT")
    manager.set_debug_mode("spill_everything")
    assert manager.get_debug_mode() is pyws.DebugMode.SPILL_EVERYTHING
    assert not any(pyws.is_attached(ws(filled)(2 * MIB)) for _ in range(10))
    assert (ws.stats.spilled_bytes, ws.stats.capacity) == (20 * MIB, 0)
    manager.set_debug_mode(pyws.DebugMode.DISABLED)
    ws(np.empty)(MIB, np.uint8)
    assert ws.stats.capacity == MIB


def test_bypass_everything_makes_scopes_do_nothing(manager):
    manager.set_debug_mode("BYPASS_EVERYTHING")
    with pyws.workspace() as ws:
        assert (pyws.is_attached(np.ones(5)), pyws.current()) == (False, None)
        manager.set_debug_mode("DISABLED")
    assert (ws.stats.allocations, ws.stats.cycles) == (0, 0)


@pytest.mark.parametrize("length", [4, 4000, 400_000])
def test_poison_fills_empty_arrays_with_nan_and_leaves_zeros_alone(manager, length):
    manager.set_debug_mode("POISON")
    with pyws.workspace():
        assert all(np.isnan(np.empty(length, dtype)).all() for dtype in ("f2", "f4", "f8", "c16"))
        assert not np.zeros(length).any()


@pytest.mark.parametrize("length", [4, 4000, 400_000])
def test_poison_fills_freed_blocks_with_nan(manager, length):
    manager.set_debug_mode("POISON")
    dead = pyws.workspace()(np.ones)(length).ctypes.data
    with proc_file("mem").open("rb", buffering=0) as memory:
        memory.seek(dead)
        assert np.isnan(np.frombuffer(memory.read(8 * length))).all()


def test_an_unknown_debug_mode_lists_the_known(manager):
    with pytest.raises(pyws.ConfigurationError, match="POISON"):
        manager.set_debug_mode("loud")


def test_scope_out_of_workspaces_lasts_until_it_is_closed_and_nests(manager):
    with pyws.Workspace() as ws:
        out = manager.scope_out_of_workspaces()
        with pyws.scope_out(), manager.scope_out_of_workspaces():
            pass
        assert not pyws.is_attached(np.ones(3))
        out.close()
        assert pyws.workspace_of(np.ones(3)) is ws
        with pytest.raises(pyws.ScopeError):
            out.close()
        with out:
            assert pyws.current() is None
