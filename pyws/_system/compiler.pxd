"""What depends on the compiler and on how CPython was built."""

from libc.stdint cimport uint64_t

cdef extern from * nogil:
    """
    #include <pthread.h>
    #include <unistd.h>

    static inline void pyws_spin_lock(int *lock) {
        for (int tries = 0; __builtin_expect(__atomic_exchange_n(lock, 1, __ATOMIC_ACQUIRE), 0);)
            while (__atomic_load_n(lock, __ATOMIC_RELAXED))
                if (tries < 4096) tries++; else usleep(20);
    }
    #define pyws_spin_unlock(lock) __atomic_store_n(lock, 0, __ATOMIC_RELEASE)

    /* NumPy holds the GIL when it allocates and frees, so where there is a GIL it is the lock. */
    #ifdef Py_GIL_DISABLED
    #define PYWS_FREE_THREADED 1
    typedef pthread_mutex_t pyws_lock;
    #define pyws_new_lock(lock) pthread_mutex_init(lock, NULL)
    #define pyws_acquire(lock) pthread_mutex_lock(lock)
    #define pyws_release(lock) pthread_mutex_unlock(lock)
    #else
    #define PYWS_FREE_THREADED 0
    typedef char pyws_lock;
    #define pyws_new_lock(lock) ((void)(lock))
    #define pyws_acquire(lock) ((void)(lock))
    #define pyws_release(lock) ((void)(lock))
    #endif

    #if defined(__SANITIZE_ADDRESS__)
    #include <sanitizer/asan_interface.h>
    /* A segment's addresses are made up, and higher than any real one. */
    #define pyws_forbid(address, size) ((address) >> 56 ? (void)0 : ASAN_POISON_MEMORY_REGION((void *)(address), size))
    #define pyws_permit(address, size) ASAN_UNPOISON_MEMORY_REGION((void *)(address), size)
    #else
    #define pyws_forbid(address, size) ((void)0)
    #define pyws_permit(address, size) ((void)0)
    #endif

    /* Only a hint, so it may read freed blocks, and arrays that another thread is writing. */
    __attribute__((no_sanitize("address", "thread"), unused))
    static int pyws_holds_a_one(size_t address, size_t size) {
        const volatile size_t *word = (size_t *)address, *end = (size_t *)(address + size);
        while (word < end && !*word) word++;
        return word < end;
    }

    #define pyws_new_mutex(mutex) pthread_mutex_init(mutex, NULL)
    #define pyws_or(variable, bits) __atomic_fetch_or(variable, bits, __ATOMIC_RELAXED)
    #define pyws_load_relaxed(variable) __atomic_load_n(variable, __ATOMIC_RELAXED)
    #define pyws_load_acquire(variable) __atomic_load_n(variable, __ATOMIC_ACQUIRE)
    #define pyws_store_relaxed(variable, value) __atomic_store_n(variable, value, __ATOMIC_RELAXED)
    #define pyws_store_release(variable, value) __atomic_store_n(variable, value, __ATOMIC_RELEASE)
    #define pyws_full_fence() __atomic_thread_fence(__ATOMIC_SEQ_CST)
    #define pyws_next(counter) __atomic_add_fetch(counter, 1, __ATOMIC_RELAXED)
    #define pyws_add(counter, amount) __atomic_add_fetch(counter, amount, __ATOMIC_RELAXED)
    """
    const bint FREE_THREADED "PYWS_FREE_THREADED"

    # No Python code may run under a lock. That keeps the GIL held throughout, and
    # without a GIL it keeps the holder running, so os.fork, which stops every thread, never copies a held lock.
    ctypedef struct Lock "pyws_lock":
        pass
    void new_lock "pyws_new_lock"(Lock* lock)
    void acquire "pyws_acquire"(Lock* lock)
    void release "pyws_release"(Lock* lock)

    # For what native threads share, with or without a GIL.
    ctypedef struct Mutex "pthread_mutex_t":
        pass
    void new_mutex "pyws_new_mutex"(Mutex* mutex)
    void lock "pthread_mutex_lock"(Mutex* mutex)
    int try_lock "pthread_mutex_trylock"(Mutex* mutex)  # 0 if it got it
    void unlock "pthread_mutex_unlock"(Mutex* mutex)
    # Half the cost of a mutex while it is free, as it nearly always is. Zeroed memory is an open one.
    ctypedef int SpinLock "int"
    void spin_lock "pyws_spin_lock"(SpinLock* lock)
    void spin_unlock "pyws_spin_unlock"(SpinLock* lock)

    int pthread_atfork(void (*prepare)() noexcept, void (*parent)() noexcept, void (*child)() noexcept)

    # Marks for AddressSanitizer. They compile to nothing in other builds.
    void forbid "pyws_forbid"(size_t address, size_t size)
    void permit "pyws_permit"(size_t address, size_t size)

    bint holds_a_one "pyws_holds_a_one"(size_t address, size_t size)  # whether any bit is set
    uint64_t next_number "pyws_next"(uint64_t* counter)
    size_t add_atomically "pyws_add"(size_t* counter, size_t amount)
    void or_atomically "pyws_or"(int* variable, int bits)
    int load_relaxed "pyws_load_relaxed"(int* variable)
    int load_acquire "pyws_load_acquire"(int* variable)
    void store_relaxed "pyws_store_relaxed"(int* variable, int value)
    void store_release "pyws_store_release"(int* variable, int value)
    void full_fence "pyws_full_fence"()
    void* load_pointer "pyws_load_relaxed"(void** variable)
    void store_pointer "pyws_store_relaxed"(void** variable, void* value)
    int lowest_bit "__builtin_ctzll"(uint64_t word)
    int leading_zeros "__builtin_clzll"(uint64_t word)
    int count_bits "__builtin_popcountll"(uint64_t word)
    bint likely(bint condition)
    bint unlikely(bint condition)


cdef inline size_t round_down(size_t value, size_t power_of_two) noexcept nogil:
    return value & ~(power_of_two - 1)


cdef inline size_t round_up(size_t value, size_t power_of_two) noexcept nogil:
    return round_down(value + power_of_two - 1, power_of_two)


cdef inline size_t excess(size_t value, size_t limit) noexcept nogil:
    return value - limit if value > limit else 0


cdef inline size_t size_class(size_t size) noexcept nogil:
    """It rises with the size, in four steps from one power of two to the next."""
    cdef int magnitude = 63 - leading_zeros(size)
    return 4 * magnitude + (size >> (magnitude - 2))
