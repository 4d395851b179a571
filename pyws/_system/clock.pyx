"""A native thread that calls one function every few seconds, for as long as that asks for more.

It never takes the GIL or a signal, and the process does not wait for it at exit.
"""

from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

from pyws._system cimport layer
from pyws._system.compiler cimport Mutex, lock, new_mutex, store_relaxed, unlock
from pyws._system.threads cimport Condition, Thread, join_thread, new_condition, start_thread, wait_for, wake_all

cdef double period = 4.5
cdef Mutex control  # held to start or join the thread
cdef Mutex state  # held by the thread unless it sleeps
cdef Condition stopped
cdef Thread thread
cdef bint needs_joining = False
cdef Question on_tick

new_mutex(&control)
new_mutex(&state)
new_condition(&stopped)


cdef double seconds_now() noexcept nogil:
    cdef timespec time
    clock_gettime(CLOCK_MONOTONIC, &time)
    return time.tv_sec + 1e-9 * time.tv_nsec


cdef inline void set_running(bint value) noexcept nogil:
    store_relaxed(&is_running, value)


cdef void run(void* _) noexcept nogil:
    lock(&state)
    cdef double due = seconds_now() + period
    while is_running:
        if seconds_now() < due:
            wait_for(&stopped, &state, due - seconds_now())
            continue
        # False during the tick: whoever makes work that it has missed then calls `start`, and waits for its answer.
        set_running(False)
        set_running(on_tick())
        due = seconds_now() + period
    unlock(&state)


cdef void finish() noexcept nogil:
    global needs_joining
    lock(&state)
    set_running(False)
    wake_all(&stopped)
    unlock(&state)
    if needs_joining:
        join_thread(&thread)
    needs_joining = False


cdef void start(Question tick) noexcept nogil:
    """If the system refuses a thread, nothing ticks until `let_go` or `stop_unless` allows another try."""
    global needs_joining, on_tick
    lock(&control)
    lock(&state)
    cdef bint was_running = is_running
    unlock(&state)
    if not was_running:
        finish()
        on_tick = tick
        set_running(True)
        needs_joining = start_thread(&thread, run, NULL)
    unlock(&control)


cdef void stop_unless(Question is_needed) noexcept nogil:
    lock(&control)
    lock(&state)
    cdef bint goes_on = is_running
    set_running(False)
    goes_on = goes_on and is_needed()
    set_running(goes_on)
    unlock(&state)
    if not goes_on:
        finish()
    unlock(&control)


cdef void hold() noexcept nogil:
    """Stop the thread, and let none start until `let_go`."""
    lock(&control)
    finish()


cdef void let_go() noexcept nogil:
    unlock(&control)


def is_thread_counted(long native_id):
    """Whether the kernel still counts a thread of this process. It does for a moment after the thread has ended."""
    return layer.is_thread_counted(native_id)


def set_period(double seconds):
    """For tests, which cannot wait. Return the period before."""
    global period
    hold()
    before, period = period, seconds
    let_go()
    return before
