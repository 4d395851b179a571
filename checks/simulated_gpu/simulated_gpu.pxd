# The functions of CuPy's runtime module that are replaced, with the signatures that they have there.

from libc.stdint cimport intptr_t


cpdef int getDevice() except? -1
cpdef int getDeviceCount() except? -1
cpdef setDevice(int device)
cpdef deviceSynchronize()
cpdef int deviceCanAccessPeer(int device, int peer) except? -1
cpdef _deviceEnsurePeerAccess(int peer)
cpdef memGetInfo()

cpdef intptr_t malloc(size_t size) except? 0
cpdef intptr_t mallocManaged(size_t size, unsigned int flags=*) except? 0
cpdef free(intptr_t pointer)
cpdef intptr_t hostAlloc(size_t size, unsigned int flags) except? 0
cpdef freeHost(intptr_t pointer)
cpdef memcpy(intptr_t target, intptr_t source, size_t size, int kind)
cpdef memcpyAsync(intptr_t target, intptr_t source, size_t size, int kind, intptr_t stream)
cpdef memsetAsync(intptr_t pointer, int value, size_t size, intptr_t stream)

cpdef intptr_t streamCreateWithPriority(unsigned int flags, int priority) except? 0
cpdef streamDestroy(intptr_t stream)
cpdef streamSynchronize(intptr_t stream)
cpdef bint streamIsCapturing(intptr_t stream) except *
