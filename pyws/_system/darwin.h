/* The C half of the system layer for macOS. It uses POSIX, and the calls in apple.h. */
#include <sys/stat.h>
#ifdef __APPLE__
#include "apple.h"
#else
#include "apple_stand_ins.h"
#endif

#define PYWS_LAYER "darwin"
#define PYWS_MAPPINGS_HOLD_LOCKS 0 /* mmap keeps the vnode, and the last close of a description unlocks */
#define PYWS_SPARE_DIRECTORY "/tmp"
#define PYWS_CHEAP_CLOCK CLOCK_MONOTONIC /* the approximate clocks count from another origin */

enum { PYWS_WIDEST_GAP = 64 << 10 }; /* that is allocated along with the range behind it, so as to leave no hole */

/* Memory */

#define pyws_folio_size(page) (page)

/* Libraries lie just above 4 GiB, and up to 448 GiB is reserved for the GPU. So only their random part is of use. */
static inline size_t pyws_high_address(void) {
    static char in_this_library;
    return ((size_t)7 << 44) + ((size_t)(uint32_t)(size_t)&in_this_library << 8);
}

/* No advice both frees pages and makes them zero, so new ones are mapped over them. If that fails, the kernel puts
   the old mapping back. The old pages belong to a kernel object that lives as long as any neighbour does, so they
   are first made cheap to evict. */
static inline int pyws_discard(void *address, size_t size) {
    pyws_abandon(address, size);
    void *mapped = pyws_map(address, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON | MAP_FIXED, -1, 0);
    return mapped == MAP_FAILED ? errno : 0;
}

/* A compressed page counts as paged out, and the kernel compresses long before it swaps. */
#define pyws_holds_data(state) (((state) & (MINCORE_INCORE | MINCORE_PAGED_OUT)) != 0)

/* There are no transparent huge pages and no NUMA nodes, and MADV_WILLNEED does not fault a page in for writing. */
static inline int pyws_populate(void *address, size_t size, int for_writing) { return EINVAL; }
static inline void pyws_advise_huge(void *address, size_t size, int wanted) {}
static inline int pyws_has_huge_pages(void) { return 0; }
static inline void pyws_collapse_huge(void *address, size_t size) {}
static inline int pyws_bind(void *address, size_t size, int node) { return ENOSYS; }
static inline int pyws_node_of(void *address, int *node) { return ENOSYS; }

/* Files. The source of APFS is not published, so nothing relies on more than fcntl(2) and lseek(2) promise. */

static inline void pyws_overwrite_in_place(int fd) {}
static inline int pyws_is_in_ram(const char *path) { return 0; }
static inline int pyws_knows_its_holes(int fd) { return 0; }
static inline int pyws_zero_range(int fd, off_t offset, off_t size) { return EOPNOTSUPP; }
static inline void pyws_start_writeback(int fd, off_t offset, off_t size) {}

static inline int pyws_has_no_holes(const struct stat *status) { return status->st_blocks * 512 >= status->st_size; }

/* F_PREALLOCATE adds blocks at the physical end of a file, and cannot fill a hole. So this serves only to lengthen a
   file that has none, and the result is checked. */
static inline int pyws_reserve(int fd, off_t offset, off_t size) {
    struct stat status;
    if (fstat(fd, &status)) return errno;
    off_t end = status.st_size;
    if (offset < end || offset - end > PYWS_WIDEST_GAP || !pyws_has_no_holes(&status)) return EOPNOTSUPP;
    int error = pyws_preallocate(fd, offset + size - end);
    if (error) return error == ENOSPC || error == EDQUOT || error == EINTR ? error : EOPNOTSUPP;
    if (ftruncate(fd, offset + size) || fstat(fd, &status)) return errno;
    return pyws_has_no_holes(&status) ? 0 : EOPNOTSUPP;
}

/* A hole cannot lie beyond the end of the file. */
static inline int pyws_punch(int fd, off_t offset, off_t size) {
    struct stat status;
    if (fstat(fd, &status)) return errno;
    if (size > status.st_size - offset) size = status.st_size - offset;
    return size > 0 ? pyws_punch_hole(fd, offset, size) : 0;
}
