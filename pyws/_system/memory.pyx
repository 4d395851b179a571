"""Every system call about memory."""

from libc.errno cimport EEXIST, EINTR, EINVAL, ENOSPC, ENXIO, EOPNOTSUPP, errno
from libc.stdint cimport uint64_t
from libc.stdio cimport snprintf
from posix.mman cimport (
    MADV_RANDOM,
    MAP_ANONYMOUS,
    MAP_FAILED,
    MAP_FIXED,
    MAP_PRIVATE,
    MAP_SHARED,
    PROT_READ,
    PROT_WRITE,
    madvise,
)
from posix.types cimport off_t
from posix.unistd cimport ftruncate, lseek, pwrite, unlink

from pyws._system cimport layer
from pyws._system.compiler cimport leading_zeros, next_number, round_down, round_up

import os


cdef extern from "_system/layer.h" nogil:
    enum:
        O_CLOEXEC
        SEEK_DATA
        SEEK_END
        SEEK_HOLE
    int mkostemp(char* template, int flags)

cdef enum:
    ZEROS_AT_ONCE = 4 << 20
    SMALLEST_PAGE = 4096
    LONGEST_WRITE = 1 << 30  # macOS refuses one of 2 GiB

LAYER = layer.NAME.decode()
PAGE = layer.page_size()
PAGE_SIZE = PAGE
FOLIO = layer.folio_size(PAGE)
FOLIO_SIZE = FOLIO
RAM = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")

cdef bint huge_pages_allowed = os.environ.get("NUMPY_MADVISE_HUGEPAGE") != "0"
cdef uint64_t places_given = 0


cdef object system_error(int number):
    return OSError(number, os.strerror(number))


cdef size_t open_address_space() noexcept nogil:
    """An address with, very likely, a long unmapped stretch above it.

    Arenas grow in place there without reserving anything, so `ulimit -v` sees only what is in use. These places
    lie in the second quarter of the address space, which the system leaves alone, each halving the widest gap so far.
    """
    cdef size_t top = layer.high_address()
    cdef size_t step = <size_t>1 << (61 - leading_zeros(top))
    cdef size_t address = top // 4
    cdef uint64_t number = next_number(&places_given)
    while number:
        address += step * (number & 1)
        step >>= 1
        number >>= 1
    return round_down(address, HUGE_PAGE)


cdef int map_memory(size_t* address, bint exactly_there, size_t size, int fd, size_t offset) noexcept nogil:
    """Map a file, or RAM if `fd` is negative. No existing mapping is ever replaced."""
    cdef int flags = MAP_SHARED if fd >= 0 else MAP_PRIVATE | MAP_ANONYMOUS
    cdef void* mapped = layer.map(<void*>address[0], size, PROT_READ | PROT_WRITE, flags, fd, offset if fd >= 0 else 0)
    if mapped == MAP_FAILED:
        return errno
    if exactly_there and <size_t>mapped != address[0]:
        layer.unmap(mapped, size)
        return EEXIST
    address[0] = <size_t>mapped
    return 0


cdef int remap_shared(size_t address, size_t size, int fd, size_t offset) noexcept nogil:
    if layer.map(<void*>address, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, offset) == MAP_FAILED:
        return errno
    return 0


cdef void unmap(size_t address, size_t size) noexcept nogil:
    layer.unmap(<void*>address, size)


cdef int discard(size_t address, size_t size) noexcept nogil:
    """Give pages of RAM back. They read as zero afterwards."""
    return layer.discard(<void*>address, size)


cdef void advise_huge(size_t address, size_t size, bint wanted) noexcept nogil:
    if huge_pages_allowed:
        layer.advise_huge(<void*>address, size, wanted)


cdef void advise_as_numpy(size_t address, size_t size) noexcept nogil:
    """Ask for huge pages where NumPy's own handler would, for a block from malloc."""
    if size >= NUMPY_HUGE_FROM:
        advise_huge(round_up(address, PAGE), size - PAGE, True)


cdef bint may_collapse() noexcept nogil:
    """Whether both the user and the system allow huge pages."""
    return huge_pages_allowed and layer.has_huge_pages()


cdef void collapse_huge(size_t address) noexcept nogil:
    """Move the contents of small pages onto one huge page. Ask `may_collapse` first."""
    advise_huge(address, HUGE_PAGE, True)
    layer.collapse_huge(<void*>address, HUGE_PAGE)


cdef void fault_in(size_t address) noexcept nogil:
    """Bring in one page of RAM now, unchanged, where the system can."""
    layer.populate(<void*>address, PAGE, True)


cdef void advise_random(size_t address, size_t size) noexcept nogil:
    """Have a fault in a file bring in its own page alone."""
    madvise(<void*>address, size, MADV_RANDOM)


cdef size_t resident_bytes(size_t address, size_t size) noexcept nogil:
    """How much of a page-aligned range is in RAM. Only a hint: a swapped page holds data too."""
    cdef unsigned char states[4096]
    cdef size_t pages = size // PAGE, done = 0, count, index
    cdef unsigned resident = 0
    while done < pages:
        count = min(pages - done, sizeof(states))
        if layer.page_states(<void*>(address + done * PAGE), count * PAGE, states) == 0:
            for index in range(count):
                resident += layer.holds_data(states[index])
        done += count
    return resident * PAGE


cdef int bind(size_t address, size_t size, int node) noexcept nogil:
    return layer.bind(<void*>address, size, node)


cdef int open_unnamed(const char* directory) noexcept nogil:
    """The descriptor of a new file without a name, or -1. It needs no interpreter, so a fork handler may call it."""
    cdef char path[4200]
    snprintf(path, sizeof(path), "%s/.pyws-XXXXXX", directory)
    cdef int fd = mkostemp(path, O_CLOEXEC)
    if fd >= 0:
        unlink(path)
        overwrite_in_place(fd)
    return fd


cpdef void overwrite_in_place(int fd) noexcept nogil:
    """For an empty file. Where the file system has the choice, have reserved space last for more than one write."""
    layer.overwrite_in_place(fd)


cdef bint is_on_local_disk(int fd) noexcept nogil:
    """Whether an open file that has lost its name is known to leave no trace in its directory."""
    return layer.is_on_local_disk(fd)


cdef bint knows_its_holes(int fd) noexcept nogil:
    """Whether `next_data` sees the writes through a mapping, and passes over space that is only reserved."""
    return layer.knows_its_holes(fd)


cdef size_t next_data(int fd, size_t offset) noexcept nogil:
    cdef off_t found = lseek(fd, offset, SEEK_DATA)
    return found if found >= 0 or errno == ENXIO else offset


cdef size_t next_hole(int fd, size_t offset) noexcept nogil:
    return lseek(fd, offset, SEEK_HOLE)


cdef int truncate_file(int fd, size_t size) noexcept nogil:
    return layer.outcome(ftruncate(fd, size))


cdef int reserve(int fd, size_t offset, size_t size) noexcept nogil:
    """Give bytes their disk space, without changing them."""
    cdef int error = EINTR
    while error == EINTR:
        error = layer.reserve(fd, offset, size)
    return error


cdef int write_zeros(int fd, size_t offset, size_t size) noexcept nogil:
    cdef size_t zeros = 0, piece = min(size, <size_t>ZEROS_AT_ONCE), done = 0
    cdef layer.statfs about
    if layer.fstatfs(fd, &about) == 0 and about.f_blocks and size > about.f_bavail * about.f_bsize:
        return ENOSPC  # at once, and not after filling the disk
    cdef int error = map_memory(&zeros, False, piece, -1, 0)
    while done < size and not error:
        error = write_out(fd, offset + done, zeros, min(piece, size - done))
        done += piece
    if zeros:
        unmap(zeros, piece)
    return error


cdef size_t file_size(int fd) noexcept nogil:
    return max(lseek(fd, 0, SEEK_END), 0)


cdef int zero_range(int fd, size_t offset, size_t size) noexcept nogil:
    """Drop the contents of bytes and, where the file system can, keep their disk space."""
    cdef int error = layer.zero_range(fd, offset, size)
    return punch(fd, offset, size) if error == EOPNOTSUPP else error


cdef int punch(int fd, size_t offset, size_t size) noexcept nogil:
    """Give a file's blocks back. They read as zero afterwards, and must be reserved before the next write."""
    return layer.punch(fd, offset, size)


cdef int write_out(int fd, size_t offset, size_t address, size_t size) noexcept nogil:
    cdef size_t done = 0
    cdef ssize_t written
    while done < size:
        written = pwrite(fd, <char*>address + done, min(size - done, <size_t>LONGEST_WRITE), offset + done)
        if written < 0 and errno != EINTR:
            return errno
        done += max(written, 0)
    return 0


def is_in_ram(str path):
    """Whether the files in a directory take memory and no disk, as on tmpfs."""
    return layer.is_in_ram(os.fsencode(path))


def append_zeros(int fd, size_t offset, size_t size):
    """Lengthen a file by a range at or beyond its end, with its disk space."""
    cdef int error
    with nogil:
        error = reserve(fd, offset, size)
        if error == EOPNOTSUPP:
            error = write_zeros(fd, offset, size)
    if error:
        raise system_error(error)


def fill_holes(int fd, size_t offset, size_t size):
    """Where the file system can. It never falls back on writing zeros, which could undo a write."""
    cdef int error
    with nogil:
        error = reserve(fd, offset, size)
    if error and error != EOPNOTSUPP:
        raise system_error(error)


def start_writeback(int fd, size_t offset, size_t size):
    """Have the disk begin on a range now. It promises nothing: errors surface at the next sync."""
    with nogil:
        layer.start_writeback(fd, offset, size)


def trim_heap():
    """Give back the free pages of malloc's heap, where an arena keeps its records."""
    with nogil:
        layer.trim_heap()


def can_bind(int node):
    """Whether this process may place memory on a NUMA node. Containers often forbid it."""
    cdef size_t address = 0
    if map_memory(&address, False, PAGE, -1, 0):
        return False
    allowed = bind(address, PAGE, node) == 0
    unmap(address, PAGE)
    return allowed


def node_of(size_t address):
    """The NUMA node of the page at `address`."""
    cdef int node = -1, error = layer.node_of(<void*>address, &node)
    if error:
        raise system_error(error)
    return node


def populate(size_t address, size_t size, bint for_writing):
    """Fault pages in without changing them."""
    cdef size_t start = round_down(address, PAGE)
    cdef size_t page = start
    cdef int error
    with nogil:
        error = layer.populate(<void*>start, address + size - start, for_writing)
        if error == EINVAL:
            error = 0
            while page < address + size:
                touch_byte(max(page, address), for_writing)
                page += SMALLEST_PAGE
    if error:
        raise system_error(error)


cdef extern from * nogil:
    """
    /* Atomic, so that a write by another thread is not undone. */
    #define pyws_touch_byte(address, write) \
        ((write) ? __atomic_fetch_or((volatile char *)(address), 0, __ATOMIC_RELAXED) : *(volatile char *)(address))
    """
    char touch_byte "pyws_touch_byte"(size_t address, bint write)
