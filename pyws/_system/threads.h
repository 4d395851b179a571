/* Native threads that never run Python code. */
#pragma once
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

#include "layer.h"

typedef struct {
    pthread_t handle;
    long task; /* the kernel's number for it */
    void (*run)(void *);
    void *argument;
} pyws_thread;

static inline void *pyws_thread_main(void *own) {
    pyws_thread *thread = own;
    thread->task = pyws_own_thread();
    thread->run(thread->argument);
    return NULL;
}

/* It starts with every signal blocked, so that signals go on reaching the program's own threads. */
static inline int pyws_start_thread(pyws_thread *thread, void (*run)(void *), void *argument) {
    sigset_t all, before;
    pthread_attr_t attributes;
    thread->run = run;
    thread->argument = argument;
    sigfillset(&all);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 2 << 20);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&thread->handle, &attributes, pyws_thread_main, thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return !error;
}

static inline void pyws_join_thread(pyws_thread *thread) {
    pthread_join(thread->handle, NULL);
    /* The kernel counts it for a moment longer, and that count is what makes Python warn at a fork. */
    for (int tries = 0; tries < 1000 && pyws_is_thread_counted(thread->task); tries++) sched_yield();
}

static inline void pyws_new_condition(pthread_cond_t *condition) { pthread_cond_init(condition, NULL); }

static inline void pyws_wait_for(pthread_cond_t *condition, pthread_mutex_t *mutex, double seconds) {
    struct timespec due;
    clock_gettime(CLOCK_REALTIME, &due);
    long long nanoseconds = due.tv_nsec + (long long)(seconds > 0 ? seconds * 1e9 : 0);
    due.tv_sec += nanoseconds / 1000000000;
    due.tv_nsec = nanoseconds % 1000000000;
    pthread_cond_timedwait(condition, mutex, &due);
}
