"""Two GPUs whose memory is the host's, for real CuPy to run on. They copy and fill, and run no kernel.

Work waits until its stream is synchronised, which is as late as a real GPU may do it. So a wrong order shows in data.
"""

from libc cimport string
from posix.mman cimport MAP_ANONYMOUS, MAP_NORESERVE, MAP_PRIVATE, PROT_READ, PROT_WRITE, mmap, munmap

import collections
import itertools
import threading

from cupy_backends.cuda.api.runtime import CUDARuntimeError


cdef extern from *:
    """
    static __thread int current_gpu;
    static int has_context[2];

    int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active) {
        *is_active = has_context[device];
        return 0;
    }
    """
    int current_gpu
    int has_context[2]

cdef enum:
    OUT_OF_MEMORY = 2
    PER_THREAD_STREAM = 2
    PINNED = -1

CAPACITY = 4 << 30  # of each GPU
held = collections.Counter()  # bytes, by GPU
calls = collections.Counter()
capturing = set()

cdef dict blocks = {}  # pointer: (size, GPU or PINNED)
cdef dict queues = {}
cdef set streams = set()


def contexts():
    return {device for device in range(2) if has_context[device]}


def reset():
    """As in a new process, except for the memory that is held."""
    global current_gpu
    current_gpu = has_context[0] = has_context[1] = 0
    calls.clear()
    capturing.clear()


cdef use_context():
    has_context[current_gpu] = True


cpdef int getDevice() except? -1:
    return current_gpu


cpdef int getDeviceCount() except? -1:
    return 2


cpdef setDevice(int device):
    global current_gpu
    current_gpu = device
    use_context()


cpdef int deviceCanAccessPeer(int device, int peer) except? -1:
    return device != peer


cpdef _deviceEnsurePeerAccess(int peer):
    use_context()


cpdef memGetInfo():
    use_context()
    return CAPACITY - held[current_gpu], CAPACITY


# Memory

cdef intptr_t new_block(size_t size, int place) except 0:
    use_context()
    if held[place] + size > CAPACITY:
        raise CUDARuntimeError(OUT_OF_MEMORY)
    pointer = <intptr_t>mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)
    blocks[pointer] = size, place
    held[place] += size
    return pointer


cdef place_of(intptr_t pointer, size_t size):
    """None for the host's ordinary memory."""
    for start, (length, place) in blocks.copy().items():
        if start <= pointer < start + length:
            assert pointer + <intptr_t>size <= start + length, "the bytes run past their allocation"
            return place
    return None


cpdef intptr_t malloc(size_t size) except? 0:
    calls["malloc"] += 1
    return new_block(size, current_gpu)


cpdef intptr_t mallocManaged(size_t size, unsigned int flags=0) except? 0:
    calls["managed"] += 1
    return new_block(size, current_gpu)


cpdef intptr_t hostAlloc(size_t size, unsigned int flags) except? 0:
    return new_block(size, PINNED)


cpdef free(intptr_t pointer):
    deviceSynchronize()
    size, place = blocks.pop(pointer)
    held[place] -= size
    munmap(<void*>pointer, size)


cpdef freeHost(intptr_t pointer):
    free(pointer)


# Work

cdef queue_of(intptr_t stream):
    return stream, threading.get_ident() if stream == PER_THREAD_STREAM else 0


cdef run(queue):
    cdef intptr_t target, source
    for target, source, value, size in queues.pop(queue, ()):
        if source:
            string.memmove(<void*>target, <void*>source, size)
        else:
            string.memset(<void*>target, value, size)


cpdef memcpyAsync(intptr_t target, intptr_t source, size_t size, int kind, intptr_t stream):
    origin, destination = place_of(source, size), place_of(target, size)
    queues.setdefault(queue_of(stream), []).append((target, source, 0, size))
    if None in (origin, destination):
        calls["unpinned"] += 1
        streamSynchronize(stream)
    elif PINNED in (origin, destination):
        calls["up" if origin == PINNED else "down"] += 1
    else:
        calls["local" if origin == destination else "peer"] += 1


cpdef memcpy(intptr_t target, intptr_t source, size_t size, int kind):
    memcpyAsync(target, source, size, kind, 0)
    streamSynchronize(0)


cpdef memsetAsync(intptr_t pointer, int value, size_t size, intptr_t stream):
    assert place_of(pointer, size) is not None, "the bytes are not allocated"
    queues.setdefault(queue_of(stream), []).append((pointer, 0, value, size))


cpdef streamSynchronize(intptr_t stream):
    use_context()
    run(queue_of(stream))


cpdef deviceSynchronize():
    use_context()
    for queue in list(queues):
        run(queue)


cpdef intptr_t streamCreateWithPriority(unsigned int flags, int priority) except? 0:
    use_context()
    for stream in itertools.count(16):
        if stream not in streams:
            streams.add(stream)
            return stream


cpdef streamDestroy(intptr_t stream):
    streamSynchronize(stream)
    streams.remove(stream)


cpdef bint streamIsCapturing(intptr_t stream) except *:
    return bool(capturing) and stream in capturing
