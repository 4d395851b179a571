import asyncio
import contextlib
import contextvars
import gc
import inspect
import threading
import weakref

import numpy as np
import pytest

import pyws
from tests.support import filled, on_thread


def allocating_from():
    """The workspace that NumPy really uses, which `current` must agree with."""
    ws = pyws.workspace_of(np.empty(3))
    assert ws is pyws.current()
    return ws


def holding(ws):
    with ws:
        yield allocating_from()


def test_the_innermost_scope_wins_and_scope_out_hides_all():
    a, b = pyws.workspace("a"), pyws.workspace("b")
    with a as entered:
        assert entered is allocating_from() is a
        with b:
            assert (allocating_from(), b.parent, a.parent, a.is_active) == (b, a, None, True)
            with pyws.scope_out():
                assert allocating_from() is None
                with a:
                    assert (allocating_from(), a.parent) == (a, None)
                assert allocating_from() is None
            assert allocating_from() is b
        assert (allocating_from(), b.is_active, b.parent) == (a, False, None)
    assert allocating_from() is None


def test_entering_a_then_b_then_a_overwrites_nothing_and_is_one_cycle():
    a, b = pyws.workspace("a"), pyws.workspace("b")
    with a:
        first = filled(100_000, 1)
        with b, a, a:
            second = filled(100_000, 2)
            assert a.parent is b
        filled(100_000, 3)
    assert (set(first), set(second), a.stats.cycles) == ({1}, {2}, 1)


def test_an_exception_closes_the_scope():
    with pytest.raises(KeyError) as caught, pyws.workspace():
        raise KeyError
    assert allocating_from() is None
    assert not hasattr(caught.value, "__notes__")
    assert pyws.workspace().stats.cycles == 1


def close_out_of_order():
    a, b = pyws.workspace("a").open(), pyws.workspace("b").open()
    with pytest.raises(pyws.ScopeError, match=r"'a' while workspace 'b'"):
        a.close()
    assert allocating_from() is b
    b.close()
    with pyws.scope_out(), pytest.raises(pyws.ScopeError, match="scope_out"):
        a.close()
    a.close()
    with pytest.raises(pyws.ScopeError, match="not opened"):
        a.close()


def test_closing_out_of_order_is_an_error_that_changes_nothing():
    close_out_of_order()


def test_closing_out_of_order_is_an_error_within_a_coroutine_too():
    async def main():
        a, b = pyws.workspace("a").open(), pyws.workspace("b").open()
        with pytest.raises(pyws.ScopeError):
            a.close()
        b.close()
        a.close()
        close_out_of_order()

    asyncio.run(main())


def test_a_scope_cannot_be_closed_from_another_thread_or_a_copied_context():
    with pyws.workspace() as ws:
        for run in (on_thread, contextvars.copy_context().run):
            with pytest.raises(pyws.ScopeError):
                run(ws.close)
        assert allocating_from() is ws


def test_an_open_workspace_cannot_be_destroyed_and_a_destroyed_one_cannot_be_used():
    with pyws.workspace() as ws:
        for destroy in (ws.destroy, lambda: on_thread(ws.destroy), lambda: pyws.workspace(replace=True)):
            with pytest.raises(pyws.ScopeError, match="open"):
                destroy()
    ws.destroy()
    ws.destroy()
    for use in (ws.open, lambda: ws.empty(1)):
        with pytest.raises(pyws.ScopeError, match="destroyed"):
            use()
    assert pyws.workspace() is not ws


def test_a_copied_context_allocates_from_the_workspace_until_it_is_destroyed():
    with pyws.workspace() as ws:
        context = contextvars.copy_context()
        assert on_thread(contextvars.Context().run, allocating_from) is None
    assert on_thread(context.run, allocating_from) is ws
    ws.destroy()
    assert context.run(allocating_from) is None
    array = context.run(np.zeros, 100_000)
    array.resize(200_000, refcheck=False)
    assert not array.any()


def test_contexts_copied_inside_and_between_cycles_keep_their_view_while_the_loop_goes_on():
    ws = pyws.Workspace()
    with ws:
        inside = contextvars.copy_context()
    between = contextvars.copy_context()
    for _ in range(2):
        assert (allocating_from(), inside.run(allocating_from), between.run(allocating_from)) == (None, ws, None)
        with ws:
            assert (allocating_from(), inside.run(allocating_from), between.run(allocating_from)) == (ws, ws, None)
            assert between.run(ws(allocating_from)) is inside.run(ws(allocating_from)) is ws
    between.run(ws.open)
    assert (allocating_from(), ws(allocating_from)(), between.run(allocating_from)) == (None, ws, ws)
    between.run(ws.close)
    assert ws.stats.cycles == 9


def test_a_workspace_goes_with_its_last_reference():
    with pyws.Workspace() as ws:
        reference = weakref.ref(ws)
    del ws
    assert reference() is None


def test_interleaved_tasks_keep_their_own_scopes_and_cycles():
    shared = pyws.Workspace()

    async def task(number):
        own = pyws.Workspace() if number % 2 else shared
        for _ in range(5):
            with own:
                array = np.full(10_000, number)
                await asyncio.sleep(0)
                assert allocating_from() is await asyncio.to_thread(allocating_from) is own
            await asyncio.sleep(0)
            assert allocating_from() is None
            assert (array == number).all()

    async def main():
        await asyncio.gather(*map(task, range(6)))

    asyncio.run(main())
    assert shared.stats.cycles == 15


def test_a_scope_can_open_in_one_coroutine_and_close_in_another():
    class Resource:
        async def __aenter__(self):
            pyws.workspace().open()

        async def __aexit__(self, *exception):
            pyws.workspace().close()

    async def main():
        async with Resource(), Resource():
            assert allocating_from() is pyws.workspace()
        return allocating_from()

    assert asyncio.run(main()) is None
    assert pyws.workspace().stats.cycles == 1


def test_tasks_that_open_and_close_through_helpers_keep_to_their_own_scopes(manager):
    ws = pyws.workspace()
    ws(allocating_from)()

    async def call(function):
        function()

    async def job(number):
        with manager.get_and_activate_workspace():
            assert allocating_from() is ws
        await call(ws.open)
        await asyncio.sleep(number % 3 / 1000)
        await call(ws.close)
        assert allocating_from() is None
        ws.open()  # and lost with the task

    async def main():
        await asyncio.gather(*map(job, range(50)))

    asyncio.run(main())
    gc.collect()
    ws.destroy()


def stacked(ws):
    with contextlib.ExitStack() as stack:
        stack.enter_context(ws)
        yield


def activated(ws):
    pyws.get_workspace_manager().get_and_activate_workspace(ws.id)
    try:
        yield
    finally:
        ws.close()


@pytest.mark.parametrize("make", [stacked, activated])
def test_a_generator_that_opens_through_a_helper_is_finalised_like_any_other(make):
    ws = pyws.workspace()
    generator = make(ws)
    contextvars.copy_context().run(next, generator)
    with ws:
        generator.close()
        assert allocating_from() is ws
    with pyws.workspace("b"):
        next(generator := make(ws))
    generator.close()
    assert allocating_from() is None
    ws.destroy()


def test_a_scope_held_across_yield_covers_the_caller():
    generator = holding(pyws.workspace())
    assert next(generator) is allocating_from() is pyws.workspace()
    assert list(generator) == []
    assert allocating_from() is None


@pytest.mark.parametrize("inner", ["a", "b"])
@pytest.mark.parametrize("finalise", [lambda g: g.close(), list], ids=["closed", "exhausted"])
def test_finalising_a_generator_under_another_scope_disturbs_nothing(inner, finalise):
    generator = holding(pyws.workspace("a"))
    next(generator)
    with pyws.workspace(inner) as ws:
        finalise(generator)
        assert allocating_from() is ws
    assert allocating_from() is None


@pytest.mark.parametrize("elsewhere", ["a", "b"])
@pytest.mark.parametrize("run", [on_thread, lambda function: contextvars.copy_context().run(function)])
def test_finalising_a_generator_in_another_context_disturbs_nothing(elsewhere, run):
    generator, other = holding(pyws.workspace("a")), pyws.workspace(elsewhere)
    next(generator)

    def finalise():
        with other:
            generator.close()
            assert allocating_from() is other

    run(finalise)
    assert pyws.current() is None
    with pyws.workspace("c"):
        pass
    assert allocating_from() is None


def test_a_generator_that_is_finalised_further_down_the_stack_uncovers_its_task():
    async def task():
        generator = holding(pyws.workspace())
        next(generator)
        contextvars.copy_context().run(generator.close)
        return allocating_from()

    assert asyncio.run(task()) is None


def test_the_outer_workspace_serves_again_after_such_a_generator():
    async def task():
        with pyws.workspace("outer"):
            generator = holding(pyws.workspace())
            next(generator)
            contextvars.copy_context().run(generator.close)
            assert not np.zeros(5).any()
            return allocating_from()

    assert asyncio.run(task()) is pyws.workspace("outer")


def test_a_generator_that_is_finalised_during_an_explicit_allocation_stays_closed():
    generator = holding(pyws.workspace())
    next(generator)

    class Length:
        def __index__(self):
            generator.close()
            return 1

    pyws.Workspace().empty(Length())
    assert allocating_from() is None


def test_a_generator_is_finalised_while_its_context_runs_on_another_thread():
    variable, running, stop = contextvars.ContextVar("busy"), threading.Event(), threading.Event()

    def work():
        running.set()
        while not stop.is_set():
            variable.set(object())

    context = contextvars.Context()
    generators = [holding(pyws.workspace()) for _ in range(300)]
    for generator in generators:
        context.run(next, generator)
    thread = threading.Thread(target=context.run, args=(work,))
    thread.start()
    running.wait()  # without the GIL, CPython crashes on a look into a context that another thread is changing
    for generator in reversed(generators):
        generator.close()
    stop.set()
    thread.join()
    context.run(pyws.Workspace()(list))
    assert context.run(allocating_from) is None


def test_a_collected_generator_releases_its_workspace_even_through_an_exit_stack():
    for make in (holding, stacked):
        cycle = [make(pyws.workspace("a"))]
        cycle.append(cycle)
        next(cycle[0])
        with pyws.workspace("b") as b:
            del cycle
            gc.collect()
            assert allocating_from() is b
        assert allocating_from() is None
        pyws.workspace("a").destroy()


@pytest.mark.parametrize("outer", ["a", "b"])
def test_a_caller_may_leave_its_scope_while_a_generator_is_suspended(outer):
    with pyws.workspace(outer):
        generator = holding(pyws.workspace("a"))
        next(generator)
    assert allocating_from() is pyws.workspace("a")
    generator.close()
    assert allocating_from() is None


def test_generators_may_interleave():
    assert len(list(zip(holding(pyws.workspace("a")), holding(pyws.workspace("b")), strict=True))) == 1
    assert allocating_from() is None


def test_a_workspace_decorates_with_itself_and_scoped_with_the_callers():
    ws = pyws.Workspace()
    assert on_thread(ws(allocating_from)) is ws
    scoped = pyws.scoped("id", max_size="1MiB")(allocating_from)
    assert scoped() is scoped() is pyws.workspace("id")
    assert scoped().config.max_size == 1 << 20
    assert on_thread(scoped) is not scoped()
    assert scoped.__name__ == "allocating_from"


@pytest.mark.parametrize("make", [lambda: pyws.workspace("id"), lambda: pyws.scoped("id")])
def test_decorators_take_coroutine_functions_and_refuse_generator_functions(make):
    @make()
    async def coroutine():
        await asyncio.sleep(0)
        return allocating_from()

    async def async_generator():
        yield

    assert inspect.iscoroutinefunction(coroutine)
    assert asyncio.run(coroutine()) is pyws.workspace("id")
    for function in (holding, async_generator):
        with pytest.raises(pyws.ScopeError, match="generator"):
            make()(function)


def test_scoped_without_an_id_says_how_to_write_it():
    with pytest.raises(pyws.ConfigurationError, match="needs an id"):
        pyws.scoped(allocating_from)


def test_a_scope_keeps_numpys_error_state():
    def inside():
        with np.errstate(divide="raise"), pyws.workspace():
            within = np.geterr()["divide"]
        return within, np.geterr()["divide"]

    assert on_thread(inside) == ("raise", "warn")


def test_a_thread_that_ends_inside_a_scope_leaves_the_workspace_destroyable():
    ws = pyws.Workspace()
    thread = threading.Thread(target=ws.open)
    thread.start()
    thread.join()
    del thread  # from Python 3.14 on, it holds its context
    gc.collect()
    ws.destroy()
    assert "destroyed" in repr(ws)


def test_the_first_scope_of_a_context_keeps_its_error_state():
    def state_inside():
        with np.errstate(divide="raise"), pyws.Workspace():
            return np.geterr()["divide"]

    assert on_thread(state_inside) == "raise"
