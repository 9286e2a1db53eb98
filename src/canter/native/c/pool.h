// The pool of threads. Waking a thread takes longer than a small layer does, so a helper spins for
// a short while after its last task, and only then sleeps.
//
// One caller at a time leads the pool. It takes tasks too, and waits only for those that a helper
// has begun. So nothing hangs if a helper is asleep, has no core, or could not be started.
#pragma once

#include "scratch.h"
#include "system.h"

enum { MOST_THREADS = 64, MICROSECOND = 1000, MILLISECOND = 1000 * MICROSECOND };
enum {
    SPIN_ALONE = 30 * MICROSECOND,  // After this, a waiting thread offers its core to others.
    SPIN = 400 * MICROSECOND,       // After this, a helper sleeps.
    // A helper that is this late has lost its core. One stall counts for no more than the next
    // figure, since a stopped process or a sleeping laptop is no sign of a crowd.
    STALL = 300 * MICROSECOND,
    LONGEST_STALL = 4 * MILLISECOND,
    MOST_LOST = 10 * MILLISECOND,
    SHORTEST_REST = 25 * MILLISECOND,
    LONGEST_REST = 2000 * MILLISECOND,
};

// One thread's run of a job's tasks. Its own thread takes them from the front, and others from the
// back. The other fields may be read only after a task has been claimed, which keeps the job alive.
typedef struct {
    _Alignas(128) _Atomic uint64_t unclaimed;  // The first index, and in the high half the end.
    _Atomic Size unfinished;
    Task *task;
    const void *context;
    uint32_t rounding_mode;
    int seats_to_search;  // For others' tasks. Where each thread has one, looking costs too much.
    _Atomic bool has_failed, is_asleep;
    _Alignas(128) Monitor monitor;
    Scratch scratch;
} Seat;

static Seat seats[MOST_THREADS];  // The first is the leader's.
static _Atomic int wanted_threads = 1;
static _Atomic bool is_led, backs_off;

// Only the leader touches this.
static struct {
    _Alignas(128) int helpers;  // That have been started.
    int limit;                  // On the threads, while the machine is crowded. 0 for none.
    int busiest;                // The most threads of any job since the limit changed.
    bool watches_forks;
    Nanoseconds lost, rest, changed_at;
} pool;

// Runs tasks of this seat until it has none left. Returns their `seats_to_search`, or 0 for none.
static int take_tasks(Seat *seat, bool is_own, Thread thread) {
    int to_search = 0;
    for (uint64_t both = seat->unclaimed; (uint32_t)both < both >> 32;) {
        const uint64_t fewer = is_own ? both + 1 : both - (UINT64_C(1) << 32);
        if (!atomic_compare_exchange_weak(&seat->unclaimed, &both, fewer)) continue;
        if (rounding_mode() != seat->rounding_mode) set_rounding_mode(seat->rounding_mode);
        to_search = seat->seats_to_search;
        seat->task(thread, seat->context, is_own ? (uint32_t)both : (Size)(fewer >> 32));
        if (has_failed(thread)) seat->has_failed = true;
        thread.scratch->has_failed = false;
        both = fewer;
        seat->unfinished--;
    }
    return to_search;
}

static bool has_tasks(Seat *seat) {
    const uint64_t both = seat->unclaimed;
    return (uint32_t)both < both >> 32;
}

static void sleep_until_woken(Seat *seat) {
    free_blocks_over(&seat->scratch, MOST_KEPT_FLOATS);
    enter(&seat->monitor);
    seat->is_asleep = true;
    while (seat->is_asleep && !has_tasks(seat)) wait_in(&seat->monitor);
    seat->is_asleep = false;
    leave(&seat->monitor);
}

static void wake(Seat *seat) {
    enter(&seat->monitor);
    seat->is_asleep = false;
    leave(&seat->monitor);
    notify(&seat->monitor);
}

// One turn of a wait that began at `since`. Now and then it returns the time waited, and else 0.
static Nanoseconds spin(int turn, Nanoseconds since) {
    relax();
    const Nanoseconds waited = turn % 32 ? 0 : now() - since;
    if (waited > SPIN_ALONE) yield_core();
    return waited;
}

// Helpers never end. They hold no lock while they work, so a process can exit at any time.
static Exit help(void *own) {
    Seat *seat = own;
    const Size number = seat - seats;
    const Thread thread = {.scratch = &seat->scratch, .team = 1};
    for (;;) {
        Nanoseconds since = now();
        for (int turn = 1; !has_tasks(seat); turn++) {
            if (spin(turn, since) < SPIN) continue;
            sleep_until_woken(seat);
            since = now();
        }
        const int count = take_tasks(seat, true, thread);
        for (int i = 1; i < count; i++) take_tasks(&seats[(number + i) % count], false, thread);
    }
    return 0;
}

// A forked child has only the thread that forked. It starts helpers of its own if it needs them.
static void forget_helpers(void) {
    for (int i = 0; i <= pool.helpers; i++) {
        seats[i].unclaimed = 0;
        seats[i].is_asleep = seats[i].has_failed = false;
        seats[i].scratch = (Scratch){0};
    }
    pool.helpers = 0;
    is_led = false;
}

// Returns how many of these threads there are, with the leader.
static int start_helpers(int threads) {
    if (!pool.watches_forks) call_after_fork(forget_helpers);
    pool.watches_forks = true;
    while (pool.helpers + 1 < threads) {
        Seat *seat = &seats[pool.helpers + 1];
        set_up(&seat->monitor);
        if (!start_thread(help, seat)) break;
        pool.helpers++;
    }
    return (int)smaller(threads, pool.helpers + 1);
}

// Where other work wants the same cores, helpers miss their jobs, or lose their core in the middle
// of one and hold it up. So the pool halves its threads once that has taken over a quarter of its
// time. It tries more again after a rest, which grows while that fails.
static void note_job(int threads, int absent, Nanoseconds ended, Nanoseconds worked,
                     Nanoseconds waited) {
    const Nanoseconds missed = absent ? worked * absent / (threads - 1) : 0;
    pool.lost += smaller(missed + (waited > worked + STALL ? waited : 0), LONGEST_STALL);
    pool.lost = larger(0, pool.lost - smaller(worked + waited, LONGEST_STALL) / 4);
    pool.busiest = (int)larger(pool.busiest, threads);
    if (pool.lost < MOST_LOST) return;
    const bool was_calm = ended - pool.changed_at > 4 * pool.rest;
    pool.rest = was_calm ? SHORTEST_REST : smaller(2 * pool.rest, LONGEST_REST);
    pool.limit = pool.busiest / 2;
    pool.lost = pool.busiest = 0;
    pool.changed_at = ended;
}

// Returns the caller's team. If that is over 1, the caller leads the pool until it clears `is_led`.
static int take_the_lead(void) {
    const int wanted = wanted_threads;
    if (wanted == 1 || atomic_exchange(&is_led, true)) return 1;
    if (pool.limit && now() - pool.changed_at > pool.rest) {
        pool.limit = 2 * pool.limit < wanted ? 2 * pool.limit : 0;
        pool.changed_at = now();
    }
    const int team = pool.limit && backs_off ? (int)smaller(pool.limit, wanted) : wanted;
    if (team == 1) is_led = false;
    return team;
}

void run_tasks(Thread thread, Size count, Task *task, const void *context) {
    if (thread.team == 1 || count < 2) {
        for (Size index = 0; index < count; index++) task(thread, context, index);
        return;
    }
    const int threads = start_helpers((int)smaller(thread.team, count));
    for (int i = threads - 1; i >= 0; i--) {
        const Range own = range_of(count, 1, i, threads);
        Seat *seat = &seats[i];
        seat->task = task;
        seat->context = context;
        seat->rounding_mode = rounding_mode();
        seat->seats_to_search = count > threads ? threads : 0;
        atomic_store_explicit(&seat->unfinished, length_of(own), memory_order_relaxed);
        seat->unclaimed = (uint64_t)own.end << 32 | (uint64_t)own.first;
        if (seat->is_asleep) wake(seat);
    }
    const Nanoseconds started = now();
    thread.team = 1;
    int absent = 0;
    for (int i = 0; i < threads; i++) {
        absent += i && (uint32_t)seats[i].unclaimed == range_of(count, 1, i, threads).first;
        take_tasks(&seats[i], i == 0, thread);
    }
    const Nanoseconds done = now();
    for (int i = 0; i < threads; i++) {
        for (int turn = 1; seats[i].unfinished; turn++) spin(turn, done);
        if (!seats[i].has_failed) continue;
        thread.scratch->has_failed = true;
        seats[i].has_failed = false;
    }
    const Nanoseconds ended = now();
    note_job(threads, absent, ended, done - started, ended - done);
}
