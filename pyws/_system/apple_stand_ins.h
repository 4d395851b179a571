/* apple.h for Linux, so that the macOS layer can be tested there. It also takes away what Linux would give for free:
   pages have 16 KiB as on Apple silicon, none is huge, and a mapping holds no locks. */
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/statfs.h>
#include <sys/syscall.h>

enum { PYWS_PAGE = 16 << 10, MINCORE_INCORE = 1, MINCORE_PAGED_OUT = 0x20, PYWS_FUSE_MAGIC = 0x65735546 };

static inline void pyws_link_to(int fd, char link[32]) { snprintf(link, 32, "/proc/self/fd/%d", fd); }

/* Memory */

#define pyws_page_size() PYWS_PAGE
#define pyws_whole_pages(size) (((size_t)(size) + PYWS_PAGE - 1) & -(size_t)PYWS_PAGE)

__attribute__((constructor)) static void pyws_forgo_huge_pages(void) { prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0); }

static inline int pyws_unmap(void *address, size_t size) { return munmap(address, pyws_whole_pages(size)); }

static inline void *pyws_map_aligned(void *address, size_t size, int access, int flags, int fd, off_t offset) {
    char *mapped = mmap(address, size, access, flags, fd, offset);
    if (mapped == MAP_FAILED || (size_t)mapped % PYWS_PAGE == 0) return mapped;
    munmap(mapped, size);
    char *room = mmap(NULL, size + PYWS_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (room == MAP_FAILED) return room;
    char *start = (char *)pyws_whole_pages(room);
    if (start > room) munmap(room, start - room);
    munmap(start + size, room + PYWS_PAGE - start);
    mapped = mmap(start, size, access, flags | MAP_FIXED, fd, offset);
    if (mapped == MAP_FAILED) munmap(start, size);
    return mapped;
}

static inline void *pyws_map(void *address, size_t size, int access, int flags, int fd, off_t offset) {
    char link[32];
    if (offset % PYWS_PAGE || ((flags & MAP_FIXED) && (size_t)address % PYWS_PAGE)) return errno = EINVAL, MAP_FAILED;
    pyws_link_to(fd, link);
    int without_locks = fd < 0 ? -1 : open(link, (fcntl(fd, F_GETFL) & O_ACCMODE) | O_CLOEXEC);
    if (without_locks >= 0) fd = without_locks;
    void *mapped = pyws_map_aligned(address, pyws_whole_pages(size), access, flags, fd, offset);
    if (without_locks >= 0) close(without_locks);
    return mapped;
}

static inline int pyws_page_states(void *address, size_t size, unsigned char *states) {
    size_t parts = PYWS_PAGE / sysconf(_SC_PAGESIZE), pages = size / PYWS_PAGE;
    unsigned char small[pages * parts];
    if (mincore(address, size, small)) return errno;
    for (size_t page = 0; page < pages; page++) {
        states[page] = 0;
        for (size_t part = 0; part < parts; part++) states[page] |= small[page * parts + part] & MINCORE_INCORE;
    }
    return 0;
}

static inline void pyws_abandon(void *address, size_t size) {}
static inline void pyws_trim_heap(void) {}

static inline int pyws_resident_size(size_t *size) {
    FILE *pages = fopen("/proc/self/statm", "re");
    if (!pages) return errno;
    int error = fscanf(pages, "%*u %zu", size) == 1 ? 0 : EIO;
    fclose(pages);
    *size *= sysconf(_SC_PAGESIZE);
    return error;
}

/* Files */

static inline int pyws_full_sync(int fd) { return pyws_outcome(fsync(fd)); }

static inline int pyws_path_of(int fd, char path[PATH_MAX]) {
    char link[32];
    pyws_link_to(fd, link);
    ssize_t length = readlink(link, path, PATH_MAX - 1);
    if (length >= 0) path[length] = 0;
    return pyws_outcome(length);
}

static inline int pyws_preallocate(int fd, off_t size) {
    return pyws_outcome(fallocate(fd, FALLOC_FL_KEEP_SIZE, lseek(fd, 0, SEEK_END), size));
}

static inline int pyws_punch_hole(int fd, off_t offset, off_t size) {
    return pyws_outcome(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, size));
}

static inline int pyws_is_on_local_disk(int fd) {
    struct statfs about;
    return fstatfs(fd, &about) == 0 && about.f_type != NFS_SUPER_MAGIC && about.f_type != PYWS_FUSE_MAGIC;
}

static inline int pyws_remote_type(dev_t device, char *type, size_t size) { return type[0] = 0; }

/* Threads */

static inline long pyws_own_thread(void) { return syscall(SYS_gettid); }
static inline int pyws_is_thread_counted(long thread) { return syscall(SYS_tgkill, getpid(), thread, 0) == 0; }
