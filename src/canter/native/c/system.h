// What the pool needs of the operating system and the processor, under one set of names.
#pragma once

#include "kernels.h"

typedef int64_t Nanoseconds;

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

typedef struct {
    SRWLOCK lock;
    CONDITION_VARIABLE changed;
} Monitor;

static void set_up(Monitor *monitor) { *monitor = (Monitor){0}; }
static void enter(Monitor *monitor) { AcquireSRWLockExclusive(&monitor->lock); }
static void leave(Monitor *monitor) { ReleaseSRWLockExclusive(&monitor->lock); }
static void notify(Monitor *monitor) { WakeConditionVariable(&monitor->changed); }
static void wait_in(Monitor *monitor) {
    SleepConditionVariableSRW(&monitor->changed, &monitor->lock, INFINITE, 0);
}

static void yield_core(void) { SwitchToThread(); }
static void call_after_fork(void (*function)(void)) { (void)function; }

static Nanoseconds now(void) {
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    return (Nanoseconds)((double)ticks.QuadPart * 1e9 / (double)rate.QuadPart);
}

typedef DWORD Exit;

static bool start_thread(Exit (*function)(void *), void *argument) {
    HANDLE thread = CreateThread(NULL, 0, function, argument, 0, NULL);
    return thread && CloseHandle(thread);
}
#else
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <time.h>

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
} Monitor;

static void set_up(Monitor *monitor) {
    *monitor = (Monitor){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
}
static void enter(Monitor *monitor) { pthread_mutex_lock(&monitor->lock); }
static void leave(Monitor *monitor) { pthread_mutex_unlock(&monitor->lock); }
static void notify(Monitor *monitor) { pthread_cond_signal(&monitor->changed); }
static void wait_in(Monitor *monitor) { pthread_cond_wait(&monitor->changed, &monitor->lock); }

static void yield_core(void) { sched_yield(); }
static void call_after_fork(void (*function)(void)) { pthread_atfork(NULL, NULL, function); }

static Nanoseconds now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

typedef void *Exit;

// The new thread takes no signals, so Ctrl-C reaches a thread that Python knows.
static bool start_thread(Exit (*function)(void *), void *argument) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    const bool has_started = pthread_create(&thread, NULL, function, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (has_started) pthread_detach(thread);
    return has_started;
}
#endif

// Each thread has its own rounding mode, which also says whether tiny numbers become zero.
#ifdef __x86_64__
static void relax(void) { __builtin_ia32_pause(); }
static uint32_t rounding_mode(void) { return __builtin_ia32_stmxcsr() & 0xffc0; }
static void set_rounding_mode(uint32_t mode) { __builtin_ia32_ldmxcsr(mode); }
#else
static void relax(void) { __asm__ volatile("isb"); }
static uint32_t rounding_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return (uint32_t)mode;
}
static void set_rounding_mode(uint32_t mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"((uint64_t)mode));
}
#endif
