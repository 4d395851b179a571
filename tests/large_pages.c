/* Preloaded, it makes a process with 4 KiB pages see pages of PYWS_TEST_PAGE_SIZE bytes. Without that it does nothing.

   As under such a kernel, mappings start on those pages and lengths are rounded up to them, so a call that is careless
   about its length destroys its neighbours. A misaligned call whose failure pyws would ignore aborts the process. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { REAL_PAGE = 4096 };

long __sysconf(int name);

size_t pyws_test_page_size(void) {
    static size_t size;
    if (!size) {
        const char *asked = getenv("PYWS_TEST_PAGE_SIZE");
        size = asked ? strtoul(asked, NULL, 10) : REAL_PAGE;
    }
    return size;
}

#define PAGE pyws_test_page_size()

static size_t whole_pages(size_t size) { return (size + PAGE - 1) & -PAGE; }

static void require_aligned(const char *call, void *address) {
    if ((size_t)address % PAGE) {
        fprintf(stderr, "%s(%p) is not on a page of %zu bytes\n", call, address, PAGE);
        abort();
    }
}

long sysconf(int name) {
    if (name == _SC_PAGESIZE) return PAGE;
    return name == _SC_PHYS_PAGES ? __sysconf(name) / (long)(PAGE / REAL_PAGE) : __sysconf(name);
}

static char *real_mmap(void *address, size_t size, int access, int flags, int fd, off_t offset) {
    return (char *)syscall(SYS_mmap, address, size, (long)access, (long)flags, (long)fd, offset);
}

void *mmap(void *address, size_t size, int access, int flags, int fd, off_t offset) {
    if (offset % PAGE || (flags & MAP_FIXED && (size_t)address % PAGE)) {
        errno = EINVAL;
        return MAP_FAILED;
    }
    size = whole_pages(size);
    char *mapped = real_mmap((void *)((size_t)address & -PAGE), size, access, flags, fd, offset);
    if (mapped == MAP_FAILED || (size_t)mapped % PAGE == 0) return mapped;

    /* Take a page more than is needed, map over the aligned part, and give the rest back. */
    syscall(SYS_munmap, mapped, size);
    char *room = real_mmap(NULL, size + PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED) return MAP_FAILED;
    char *start = (char *)whole_pages((size_t)room);
    if (real_mmap(start, size, access, flags | MAP_FIXED, fd, offset) == MAP_FAILED) {
        syscall(SYS_munmap, room, size + PAGE);
        return MAP_FAILED;
    }
    if (start > room) syscall(SYS_munmap, room, start - room);
    syscall(SYS_munmap, start + size, room + PAGE - start);
    return start;
}

void *mmap64(void *address, size_t size, int access, int flags, int fd, off_t offset) __attribute__((alias("mmap")));

int munmap(void *address, size_t size) {
    require_aligned("munmap", address);
    return syscall(SYS_munmap, address, whole_pages(size));
}

int madvise(void *address, size_t size, int advice) {
    if (advice == MADV_HUGEPAGE && (size_t)address % PAGE) { /* NumPy's own handler assumes 4 KiB */
        errno = EINVAL;
        return -1;
    }
    require_aligned("madvise", address);
    return syscall(SYS_madvise, address, whole_pages(size), (long)advice);
}

/* One byte for each page, which counts as resident if any part of it is. */
int mincore(void *address, size_t size, unsigned char *states) {
    unsigned char parts[PAGE / REAL_PAGE];
    require_aligned("mincore", address);
    if (PAGE == REAL_PAGE) return syscall(SYS_mincore, address, size, states);
    for (size_t page = 0; page < whole_pages(size) / PAGE; page++) {
        if (syscall(SYS_mincore, (char *)address + page * PAGE, PAGE, parts)) return -1;
        states[page] = 0;
        for (size_t part = 0; part < sizeof(parts); part++) states[page] |= parts[part] & 1;
    }
    return 0;
}
