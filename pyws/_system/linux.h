/* The C half of the system layer for Linux. */
#include <string.h>
#include <sys/ioctl.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#define PYWS_LAYER "linux"
#define PYWS_MAPPINGS_HOLD_LOCKS 1
#define PYWS_SPARE_DIRECTORY "/dev/shm"
#define PYWS_CHEAP_CLOCK CLOCK_MONOTONIC_COARSE
#define PYWS_HUGE_SETTINGS "/sys/kernel/mm/transparent_hugepage/"

/* Kernel constants that older C libraries lack. */
#ifndef F_OFD_GETLK
#define F_OFD_GETLK 36
#define F_OFD_SETLK 37
#endif
#define PYWS_GET_FILE_FLAGS _IOR('f', 1, long)
#define PYWS_SET_FILE_FLAGS _IOW('f', 2, long)
#define PYWS_BTRFS 0x9123683EU
#define PYWS_RAMFS 0x858458F6U
enum {
    PYWS_POPULATE_READ = 22,
    PYWS_POPULATE_WRITE = 23,
    PYWS_COLLAPSE = 25,
    PYWS_POLICY_BIND = 2,
    PYWS_NODE_OF_ADDRESS = 3, /* MPOL_F_NODE | MPOL_F_ADDR */
    PYWS_MOST_NODES = 1024,
    PYWS_NO_COPY_ON_WRITE = 0x00800000,
    PYWS_EXT4 = 0xEF53,
    PYWS_XFS = 0x58465342,
    PYWS_TMPFS = 0x01021994,
};

/* Memory */

#define pyws_map mmap
#define pyws_unmap munmap
#define pyws_page_size() sysconf(_SC_PAGESIZE)

/* A huge page, but the page cache allows no higher order than 11. */
static inline size_t pyws_folio_size(size_t page) { return page * (page / 8 < 2048 ? page / 8 : 2048); }
#define pyws_holds_data(state) ((state) & 1)

/* The kernel fills the address space from the top, and the loader puts a library at a random place there. */
static inline size_t pyws_high_address(void) {
    static char in_this_library;
    return (size_t)&in_this_library;
}

static inline int pyws_discard(void *address, size_t size) {
    return pyws_outcome(madvise(address, size, MADV_DONTNEED));
}

static inline int pyws_page_states(void *address, size_t size, unsigned char *states) {
    return pyws_outcome(mincore(address, size, states));
}

static inline int pyws_populate(void *address, size_t size, int for_writing) { /* since Linux 5.14 */
    return pyws_outcome(madvise(address, size, for_writing ? PYWS_POPULATE_WRITE : PYWS_POPULATE_READ));
}

static inline void pyws_advise_huge(void *address, size_t size, int wanted) {
    madvise(address, size, wanted ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

/* The kernel collapses on request whatever the system's setting, so `never` is honoured here. A size's own setting
   comes first, where there is one, unless it is `inherit`. */
static inline int pyws_has_huge_pages(void) {
    const char *settings[] = {PYWS_HUGE_SETTINGS "hugepages-2048kB/enabled", PYWS_HUGE_SETTINGS "enabled"};
    for (int index = 0; index < 2; index++) {
        char text[80] = {0};
        int fd = open(settings[index], O_RDONLY | O_CLOEXEC);
        if (fd < 0) continue;
        int was_read = read(fd, text, sizeof(text) - 1) > 0;
        close(fd);
        if (was_read && !strstr(text, "[inherit]")) return !strstr(text, "[never]");
    }
    return 0;
}

static inline void pyws_collapse_huge(void *address, size_t size) { madvise(address, size, PYWS_COLLAPSE); }

static inline void pyws_trim_heap(void) {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

static inline int pyws_bind(void *address, size_t size, int node) {
    uint64_t mask[PYWS_MOST_NODES / 64] = {0};
    if (node >= PYWS_MOST_NODES) return EINVAL;
    mask[node / 64] = (uint64_t)1 << (node % 64);
    return pyws_outcome(syscall(SYS_mbind, address, size, (long)PYWS_POLICY_BIND, mask, PYWS_MOST_NODES + 1L, 0L));
}

static inline int pyws_node_of(void *address, int *node) {
    return pyws_outcome(syscall(SYS_get_mempolicy, node, NULL, 0L, address, (long)PYWS_NODE_OF_ADDRESS));
}

/* Files */

static inline unsigned pyws_file_system(int fd) {
    struct statfs about;
    return fstatfs(fd, &about) == 0 ? about.f_type : 0;
}

/* On Btrfs, reserved space would otherwise last for one write only. Other file systems give the flag other meanings. */
static inline void pyws_overwrite_in_place(int fd) {
    int flags = 0;
    if (pyws_file_system(fd) == PYWS_BTRFS && ioctl(fd, PYWS_GET_FILE_FLAGS, &flags) == 0) {
        flags |= PYWS_NO_COPY_ON_WRITE;
        ioctl(fd, PYWS_SET_FILE_FLAGS, &flags);
    }
}

static inline int pyws_knows_its_holes(int fd) {
    unsigned kind = pyws_file_system(fd);
    return kind == PYWS_EXT4 || kind == PYWS_XFS || kind == PYWS_TMPFS;
}

static inline int pyws_is_on_local_disk(int fd) { return pyws_knows_its_holes(fd); }

static inline int pyws_is_in_ram(const char *path) {
    struct statfs about;
    return statfs(path, &about) == 0 && (about.f_type == PYWS_TMPFS || (unsigned)about.f_type == PYWS_RAMFS);
}

static inline int pyws_reserve(int fd, off_t offset, off_t size) {
    int error = pyws_outcome(fallocate(fd, 0, offset, size));
    return error == ENOSYS ? EOPNOTSUPP : error;
}

static inline int pyws_zero_range(int fd, off_t offset, off_t size) {
    return pyws_outcome(fallocate(fd, FALLOC_FL_ZERO_RANGE | FALLOC_FL_KEEP_SIZE, offset, size));
}

static inline int pyws_punch(int fd, off_t offset, off_t size) {
    return pyws_outcome(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, size));
}

static inline void pyws_start_writeback(int fd, off_t offset, off_t size) {
    sync_file_range(fd, offset, size, SYNC_FILE_RANGE_WRITE);
}

/* Threads */

static inline long pyws_own_thread(void) { return syscall(SYS_gettid); }
static inline int pyws_is_thread_counted(long thread) { return syscall(SYS_tgkill, getpid(), thread, 0) == 0; }
