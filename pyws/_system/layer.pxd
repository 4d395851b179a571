"""What differs between systems, for compiled code. linux.h and darwin.h each provide all of it."""

from posix.time cimport clockid_t
from posix.types cimport off_t


# Unless it says otherwise, a function that returns an int returns 0 or an errno.
cdef extern from "_system/layer.h" nogil:
    const char* NAME "PYWS_LAYER"
    const bint MAPPINGS_HOLD_LOCKS "PYWS_MAPPINGS_HOLD_LOCKS"  # those of the description that they were made from
    const char* SPARE_DIRECTORY "PYWS_SPARE_DIRECTORY"  # for a file that finds no room in its own
    const clockid_t CHEAP_CLOCK "PYWS_CHEAP_CLOCK"  # CLOCK_MONOTONIC, perhaps some milliseconds late

    int outcome "pyws_outcome"(long result)  # of a call that sets errno

    # Memory. The first two are mmap and munmap.
    void* map "pyws_map"(void* address, size_t size, int access, int flags, int fd, off_t offset)
    int unmap "pyws_unmap"(void* address, size_t size)
    size_t page_size "pyws_page_size"()
    size_t folio_size "pyws_folio_size"(size_t page_size)
    size_t high_address "pyws_high_address"()  # near the end of the address space, and different in each run
    int discard "pyws_discard"(void* address, size_t size)
    # One state for each page. `holds_data` is true of one that is known to have been touched.
    int page_states "pyws_page_states"(void* address, size_t size, unsigned char* states)
    bint holds_data "pyws_holds_data"(unsigned char state)
    int populate "pyws_populate"(void* address, size_t size, bint for_writing)  # EINVAL if there is no such call
    void advise_huge "pyws_advise_huge"(void* address, size_t size, bint wanted)
    bint has_huge_pages "pyws_has_huge_pages"()  # as the system is set now
    void collapse_huge "pyws_collapse_huge"(void* address, size_t size)
    void trim_heap "pyws_trim_heap"()
    int bind "pyws_bind"(void* address, size_t size, int node)
    int node_of "pyws_node_of"(void* address, int* node)

    # Files
    cdef struct statfs:
        size_t f_bsize, f_blocks, f_bavail
    int fstatfs(int fd, statfs* about)
    void overwrite_in_place "pyws_overwrite_in_place"(int fd)
    bint is_on_local_disk "pyws_is_on_local_disk"(int fd)
    bint is_in_ram "pyws_is_in_ram"(const char* path)
    bint knows_its_holes "pyws_knows_its_holes"(int fd)
    int reserve "pyws_reserve"(int fd, off_t offset, off_t size)  # EOPNOTSUPP where only writing can do it
    int zero_range "pyws_zero_range"(int fd, off_t offset, off_t size)  # EOPNOTSUPP where only `punch` can
    int punch "pyws_punch"(int fd, off_t offset, off_t size)
    void start_writeback "pyws_start_writeback"(int fd, off_t offset, off_t size)
    enum:
        F_OFD_GETLK
        F_OFD_SETLK

    # Whether the kernel still counts the thread that has this native id.
    bint is_thread_counted "pyws_is_thread_counted"(long thread)
