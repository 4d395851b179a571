"""Every size and ratio that the allocator's choices rest on. A wrong one costs time or memory, and never data.

A share is a divisor: 16 means one part in sixteen.
"""

cdef enum:
    # Which zone serves a request. The largest tiny block is a matter of layout, and so in slabs.pxd.
    SMALLEST_LARGE = 64 << 10
    VERY_LARGE = 32 << 20  # from here on, malloc gives each block a mapping of its own

    # Where a block goes.
    MOST_RECENT = 16  # freed blocks that wait uncoalesced: about the temporaries of one long expression
    FIT_SHARE = 32  # a recent block serves a request that is so much smaller, and size classes lie so far apart
    STAGGERED_FROM = 256 << 10  # blocks that are rounded to a size class, and then padded
    STAGGER = 17 * 64  # so that neighbours start at different places in a page, and so in different cache sets
    GROWS_APART_FROM = 1 << 20  # a block that is being resized gets a region of its own, to grow in without copying
    MOVED_AT_ONCE = 8 << 20  # when it must move after all, the peak is so much above its size

    # How regions grow. That takes only address space, so the steps may be long.
    GRANULE = 256 << 10  # regions grow and shrink by multiples of it
    EXTENSION_SHARE = 16  # of the region, so that the calls of mmap grow with the logarithm of its size
    NEW_REGION_SHARE = 4  # of the zone, and so do the regions

    # How a file grows. That takes disk space, which a trim or a full disk gets back.
    AHEAD_SHARE = 16  # of its length
    MOST_AHEAD = 64 << 20

    # How much may stay idle.
    SLACK = 2 << 20  # idle bytes that a heap may keep unearned; it purges when as many again and a batch have come
    EARNED_PER_REUSE = 2  # bytes of allowance for each that was needed again, as a second cycle often holds more
    REUSE_SECONDS = 10  # a need that comes back later than this is a new one
    HOLES_SHARE = 16  # of the peak: idle pages that no request fits may lift residency so far above it
    STEADY_HOLES = 14 << 20  # and so much more in a steady loop, where malloc has holes too
    BATCH_SHARE = 64  # of residency is purged at once, so that the calls grow with the logarithm of its size
    CLOCKED_FROM = 1 << 20  # fewer idle bytes than this are not worth a thread

    # Huge pages, beyond those that NumPy asks for.
    REUSES_TO_PROMOTE = 8  # moving a page costs about as much as using it a few times
    UNTOUCHED_SHARE = 64  # of a huge page may be untouched, and so is added, when a warm loop moves onto it
    SMALL_ON_HUGE_FROM = 8 << 20  # bytes of small blocks, beside which a half-used huge page matters little
    DEAR_HUGE_FAULT = 1000  # microseconds, in which its small pages could all have been faulted in

    # np.zeros
    SMALLEST_LAZY = 128 << 10  # from here on, malloc leaves zeros to page faults
    CLEAR_WITHOUT_GIL_FROM = 1 << 20  # clearing so much takes far longer than passing the GIL
    SAMPLES = 16  # pages that are read to tell whether memory was filled
    PAGES_CLEARED_PER_FAULT = 128  # in the time of one, in a virtual machine
    DENSE_WAIT = 3  # deaths between samples of an array that gets filled,
    LAZY_WAIT = 15  # and of one that does not, whose sample takes a system call
    MISJUDGED_WAIT = 8  # times longer after each wrong guess that an array stays untouched,
    MOST_MISJUDGED = 3  # up to so many
    WIPED_SHARE = 128  # of a file's zeros: to zero more again is dearer than a purge

    # Segments
    SHARED_SEGMENT = 2 << 20  # for small blocks
    MOST_SPLIT = 4  # a large block may pin a segment of so many times its size

    # Warnings
    REPORTED_SPILL = 1 << 20  # from a file to RAM
    SPILLING_CYCLES_TO_WARN = 5
