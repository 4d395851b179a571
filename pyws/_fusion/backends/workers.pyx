"""Native threads that help with one job at a time. A caller that finds them busy works alone."""

from pyws._system.clock cimport seconds_now
from pyws._system.compiler cimport (
    Mutex,
    add_atomically,
    load_acquire,
    load_relaxed,
    lock,
    new_mutex,
    pthread_atfork,
    store_relaxed,
    store_release,
    try_lock,
    unlock,
)
from pyws._system.floats cimport fegetenv, fesetenv
from pyws._system.threads cimport Condition, Thread, join_thread, new_condition, start_thread, wait, wake_all, yield_cpu

# Passes often come in quick succession, and waking a thread takes about as long as a small one.
cdef double SPIN_SECONDS = 200e-6

cdef Mutex in_use  # held by the caller whose job the workers may take
cdef Mutex state  # guards what follows
cdef Condition posted, left
cdef Job* open_job = NULL
cdef int posts = 0, busy = 0, started = 0
cdef bint stopping = False
cdef Thread threads[MOST_THREADS]


cdef void take_part(Job* job, int thread) noexcept nogil:
    cdef Share* share
    cdef size_t chunk
    cdef int turn
    for turn in range(job.threads):
        share = &job.shares[(thread + turn) % job.threads]
        while True:
            chunk = add_atomically(&share.next, 1) - 1
            if chunk >= share.stop:
                break
            job.run(job.work, thread, chunk)


cdef void spin_while_equal(int* variable, int value) noexcept nogil:
    cdef double until = seconds_now() + SPIN_SECONDS
    while load_relaxed(variable) == value and seconds_now() < until:
        yield_cpu()


cdef void serve(void* number) noexcept nogil:
    cdef int thread = <int><size_t>number, seen = 0
    cdef Job* job
    lock(&state)
    while not stopping:
        if posts == seen:
            wait(&posted, &state)
            continue
        seen, job = posts, open_job
        if job and thread < job.threads:
            store_relaxed(&busy, busy + 1)
            unlock(&state)
            fesetenv(&job.environment)
            take_part(job, thread)
            lock(&state)
            store_release(&busy, busy - 1)
            wake_all(&left)
        unlock(&state)
        spin_while_equal(&posts, seen)
        lock(&state)
    unlock(&state)


cdef void start_up_to(int count) noexcept nogil:
    global started
    while started + 1 < count and start_thread(&threads[started], serve, <void*><size_t>(started + 1)):
        started += 1


def start_workers(int count):
    """Enough for a job of so many threads. They take over the caller's affinity."""
    if not try_lock(&in_use):
        start_up_to(min(count, MOST_THREADS))
        unlock(&in_use)


cdef void post(Job* job) noexcept nogil:
    global open_job
    start_up_to(job.threads)
    fegetenv(&job.environment)
    lock(&state)
    open_job = job
    store_relaxed(&posts, (posts + 1) & 0xFFFFFFF)
    unlock(&state)
    wake_all(&posted)


cdef void withdraw() noexcept nogil:
    """Wait only for the workers that have joined in."""
    global open_job
    lock(&state)
    open_job = NULL
    unlock(&state)
    cdef double until = seconds_now() + SPIN_SECONDS
    while load_acquire(&busy):
        if seconds_now() < until:
            yield_cpu()
            continue
        lock(&state)
        while busy:
            wait(&left, &state)
        unlock(&state)


cdef void run_job(Job* job, size_t chunks) noexcept nogil:
    cdef int thread
    for thread in range(job.threads):
        job.shares[thread].next = chunks * thread // job.threads
        job.shares[thread].stop = chunks * (thread + 1) // job.threads
    cdef bint is_helped = job.threads > 1 and not try_lock(&in_use)
    if is_helped:
        post(job)
    take_part(job, 0)
    if is_helped:
        withdraw()
        unlock(&in_use)


cdef void before_fork() noexcept nogil:
    global stopping, started
    lock(&in_use)
    lock(&state)
    stopping = True
    unlock(&state)
    wake_all(&posted)
    while started:
        started -= 1
        join_thread(&threads[started])
    stopping = False


cdef void after_fork() noexcept nogil:
    unlock(&in_use)


new_mutex(&in_use)
new_mutex(&state)
new_condition(&posted)
new_condition(&left)
if pthread_atfork(before_fork, after_fork, after_fork):
    raise MemoryError
