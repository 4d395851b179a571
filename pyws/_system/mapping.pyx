"""Open files and their mappings, as objects that clean up in C, where no interrupt can come between two steps."""

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo
from libc.errno cimport ENOMEM, errno
from posix.mman cimport (
    MADV_DONTNEED,
    MAP_ANONYMOUS,
    MAP_FAILED,
    MAP_FIXED,
    MAP_NORESERVE,
    MAP_PRIVATE,
    MAP_SHARED,
    PROT_READ,
    PROT_WRITE,
    madvise,
)
from posix.stat cimport fstat, struct_stat
from posix.unistd cimport close

from pyws._system cimport layer, memory
from pyws._system.compiler cimport add_atomically, round_down
from pyws._system.memory cimport system_error


cdef enum:
    MOST_PIECES = 16384  # in the process: a quarter of the mappings that Linux allows by default

cdef size_t pieces_mapped = 0


@cython.final
@cython.no_gc
cdef class Descriptor:
    """Owns a file descriptor. `fd` is negative once it is closed."""

    cdef readonly int fd
    cdef Descriptor owner  # if set, it closes `fd` in place of this one, once the mappings too have let go of it

    def __cinit__(self, int fd):
        self.fd = fd

    def __dealloc__(self):
        if self.fd >= 0 and self.owner is None:
            close(self.fd)

    def close(self):
        cdef int fd = self.fd
        self.fd = -1
        if self.owner is not None:
            self.owner = None
        elif fd >= 0:
            with nogil:
                close(fd)

    cdef Descriptor share(self):
        """An object that keeps the description open, whatever becomes of this one."""
        with cython.critical_section(self):
            if self.owner is None:
                self.owner = Descriptor(self.fd)
            return self.owner


cdef void* map_or_raise(void* address, size_t size, int access, int flags, int fd, size_t offset) except NULL:
    address = layer.map(address, size, access, flags, fd, offset)
    if address == MAP_FAILED:
        raise system_error(errno)
    return address


@cython.final
cdef class Mapping:
    """Mapped memory as a buffer. Unlike `mmap.mmap`, it cannot be closed under an array.

    It keeps the locks of the descriptor that it was made from. Writes to a private one do not reach the file.
    """

    cdef readonly size_t address, offset, size
    cdef readonly bint is_file, is_private
    cdef readonly size_t inode
    cdef readonly object origin
    cdef readonly Descriptor lock_holder  # on a system where the mapping itself holds no locks
    cdef bint writable
    cdef size_t pieces
    cdef Mapping whole  # set if this is only a part, which unmaps nothing
    cdef object __weakref__

    def __dealloc__(self):
        if self.pieces:
            layer.unmap(<void*>self.address, self.size)
            add_atomically(&pieces_mapped, 1 - self.pieces)

    cdef int fill(self, void* address, size_t size, Descriptor file, size_t offset) except -1:
        cdef int flags = MAP_PRIVATE | MAP_NORESERVE if self.is_private else MAP_SHARED
        cdef int access = PROT_READ | (PROT_WRITE if self.writable else 0)
        cdef Descriptor lock_holder = None if layer.MAPPINGS_HOLD_LOCKS else file.share()
        if address:
            map_or_raise(address, size, access, flags | MAP_FIXED, file.fd, offset)
        else:
            self.address = <size_t>map_or_raise(NULL, size, access, flags, file.fd, offset)
            self.offset, self.size, self.pieces = offset, size, 1
        self.is_file, self.lock_holder = True, lock_holder
        cdef struct_stat status
        if not self.inode and not fstat(file.fd, &status):
            self.inode = status.st_ino
        return 0

    @property
    def is_pieced(self):
        """Whether `offset` and `size` fail to say which bytes of the file it shows."""
        return self.whole.is_pieced if self.whole is not None else self.pieces > 1 or not self.offset

    @staticmethod
    def of_file(Descriptor file not None, size_t offset, size_t size, *, bint writable=False, bint private=False):
        cdef Mapping self = Mapping.__new__(Mapping)
        self.writable, self.is_private = writable or private, private
        self.fill(NULL, size, file, offset)
        return self

    @staticmethod
    def of_pieces(Descriptor file not None, list pieces, origin, *, bint private=False):
        """Each (offset, length) of the file after the other, or zeros for no offset. Only the last may end mid-page."""
        cdef Mapping self = Mapping.__new__(Mapping)
        cdef size_t done = 0
        cdef int access = PROT_READ | (PROT_WRITE if private else 0)
        if pieces_mapped + len(pieces) > MOST_PIECES:
            raise system_error(ENOMEM)
        self.size = sum([length for _, length in pieces])
        self.address = <size_t>map_or_raise(NULL, self.size, access, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)
        self.pieces, self.origin = len(pieces), origin
        self.writable = self.is_private = private
        add_atomically(&pieces_mapped, self.pieces - 1)
        for offset, length in pieces:
            if offset is not None:
                self.fill(<void*>(self.address + done), length, file, offset)
            done += length
        return self

    @staticmethod
    def of_ram(size_t size):
        cdef Mapping self = Mapping.__new__(Mapping)
        self.address = <size_t>map_or_raise(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
        self.size, self.pieces, self.writable, self.is_private = size, 1, True, True
        return self

    def part(self, size_t offset, size_t size, origin=None):
        """These bytes of the file alone, with a note of where they came from."""
        if offset < self.offset or size > self.size or offset - self.offset > self.size - size:
            raise ValueError("the range lies outside the mapping")
        cdef Mapping part = Mapping.__new__(Mapping)
        part.address, part.offset, part.size = self.address + offset - self.offset, offset, size
        part.whole, part.origin, part.writable, part.is_file = self, origin, self.writable, self.is_file
        part.inode = self.inode
        return part

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, <void*>self.address, self.size, not self.writable, flags)

    def release_pages(self):
        """Stop counting the pages of a shared mapping as resident. Their contents stay."""
        cdef size_t start = round_down(self.address, memory.PAGE)
        if not self.writable:
            madvise(<void*>start, self.address + self.size - start, MADV_DONTNEED)

    def bind(self, int node):
        cdef int error = memory.bind(self.address, self.size, node)
        if error:
            raise system_error(error)

    def make_private(self, Descriptor file not None):
        """From now on, writes through this mapping do not reach the file."""
        if not self.is_private:
            # A failing MAP_FIXED may leave a hole, so first see whether the limits allow such a mapping.
            Mapping.of_file(file, self.offset, self.size, private=True)
            self.is_private = True
            try:
                self.fill(<void*>self.address, self.size, file, self.offset)
            except OSError:
                self.is_private = False
                raise
