import sys
import threading
import weakref

import numpy as np

from pyws._system.stacks import running_stacks


def in_thread(function):
    (thread := threading.Thread(target=function)).start()
    return thread


def test_another_threads_stack_is_what_its_frames_say():
    seen = {}

    def outer():
        return inner()

    def inner():
        in_thread(lambda: seen.update(running_stacks())).join()
        frame = sys._getframe(1)
        return frame.f_code, frame.f_globals, frame.f_lasti

    call = outer()
    stack = seen[threading.get_ident()]
    assert stack[stack.index(call) - 1][0] is inner.__code__


def test_a_deep_stack_keeps_its_innermost_calls():
    def descend(levels):
        return descend(levels - 1) if levels else running_stacks()[threading.get_ident()]

    assert [code for code, _, _ in descend(200)] == [descend.__code__] * 128


def test_arrays_die_on_return_from_a_call_that_was_seen():
    was_called, was_seen, has_returned = threading.Event(), threading.Event(), threading.Event()

    def look():
        was_called.wait()
        stacks = running_stacks()
        was_seen.set()
        has_returned.wait()
        return stacks

    def work():
        array = np.zeros(10)
        was_called.set()
        was_seen.wait()
        return weakref.ref(array)

    thread = in_thread(look)
    survivor = work()()
    has_returned.set()
    thread.join()
    assert survivor is None


def test_threads_may_start_call_and_end_while_they_are_read():
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    def start_many():
        for _ in range(20):
            in_thread(lambda: fibonacci(27)).join()

    thread, codes = in_thread(start_many), set()
    while thread.is_alive():
        codes.update(code for stack in running_stacks().values() for code, _, _ in stack)
    assert fibonacci.__code__ in codes
