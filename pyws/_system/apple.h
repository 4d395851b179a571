/* The calls that only macOS has, or has in a form of its own. Those that can fail return 0 or an errno. */
#include <libproc.h>
#include <malloc/malloc.h>
#include <pthread.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/param.h>

#ifndef F_OFD_SETLK
#error "pyws needs the SDK of macOS 14 or later, which has locks on open file descriptions"
#endif

/* Memory */

#define pyws_map mmap
#define pyws_unmap munmap
#define pyws_page_size() sysconf(_SC_PAGESIZE)

static inline int pyws_page_states(void *address, size_t size, unsigned char *states) {
    return pyws_outcome(mincore(address, size, (char *)states));
}

/* MADV_FREE is ignored once a mapping has been split. MADV_ZERO, since macOS 14.4, is not: it drops the compressed
   pages, and the others then compress to nothing. */
static inline void pyws_abandon(void *address, size_t size) {
#ifdef MADV_ZERO
    madvise(address, size, MADV_ZERO);
#endif
    madvise(address, size, MADV_FREE);
}

static inline void pyws_trim_heap(void) { malloc_zone_pressure_relief(NULL, 0); }

static inline int pyws_resident_size(size_t *size) {
    struct proc_taskinfo task;
    if (proc_pidinfo(getpid(), PROC_PIDTASKINFO, 0, &task, sizeof task) <= 0) return errno;
    *size = task.pti_resident_size;
    return 0;
}

/* Files */

static inline int pyws_full_sync(int fd) { return pyws_outcome(fcntl(fd, F_FULLFSYNC)); }
static inline int pyws_path_of(int fd, char path[PATH_MAX]) { return pyws_outcome(fcntl(fd, F_GETPATH, path)); }

static inline int pyws_preallocate(int fd, off_t size) {
    fstore_t request = {.fst_flags = F_ALLOCATEALL, .fst_posmode = F_PEOFPOSMODE, .fst_length = size};
    return pyws_outcome(fcntl(fd, F_PREALLOCATE, &request));
}

static inline int pyws_punch_hole(int fd, off_t offset, off_t size) {
    fpunchhole_t hole = {.fp_offset = offset, .fp_length = size};
    return pyws_outcome(fcntl(fd, F_PUNCHHOLE, &hole));
}

static inline int pyws_is_on_local_disk(int fd) {
    struct statfs about;
    return fstatfs(fd, &about) == 0 && (about.f_flags & MNT_LOCAL);
}

/* The type of the file system on a device, unless it is a local one. MNT_NOWAIT asks no server. */
static inline int pyws_remote_type(dev_t device, char *type, size_t size) {
    int count = getfsstat(NULL, 0, MNT_NOWAIT);
    if (count < 0) return errno;
    count += 16; /* for what is mounted meanwhile */
    struct statfs *mounts = calloc(count, sizeof *mounts);
    if (!mounts) return ENOMEM;
    count = getfsstat(mounts, count * sizeof *mounts, MNT_NOWAIT);
    int error = pyws_outcome(count);
    type[0] = 0;
    for (int index = 0; index < count; index++)
        if (mounts[index].f_fsid.val[0] == device && !(mounts[index].f_flags & MNT_LOCAL))
            strlcpy(type, mounts[index].f_fstypename, size);
    free(mounts);
    return error;
}

/* Threads */

static inline long pyws_own_thread(void) {
    uint64_t thread = 0;
    pthread_threadid_np(NULL, &thread);
    return thread;
}

static inline int pyws_is_thread_counted(long thread) {
    struct proc_threadinfo about;
    return proc_pidinfo(getpid(), PROC_PIDTHREADID64INFO, thread, &about, sizeof about) > 0;
}
