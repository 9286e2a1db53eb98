// What library.c, which is compiled once, shares with kernels.c, which is compiled once for each
// instruction set. The enums here have twins in ../library.py.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define UNUSED __attribute__((unused))

typedef int64_t Size;

enum { LINEAR, RELU, TANH, SWISH };
enum { FEATURES, BYTE_PIXELS, FLOAT_PIXELS };  // Pixels are standardised as they are read.
enum {
    STACKS,
    STACKS_BACKWARD,
    CONVOLUTION,
    CONVOLUTION_BACKWARD,
    SPLIT,
    DESCEND,
    APPROACH,
    RECURRENT,
    RECURRENT_BACKWARD,
    KERNEL_COUNT
};

// The thread that runs some code. It is passed by value, so all that a function has borrowed is
// free again when the function returns.
typedef struct {
    struct Scratch *scratch;
    int borrowed;  // Blocks of the scratch.
    int team;      // The threads that it may share work among, with itself.
} Thread;

// `sizes` says what to compute. Buffers are in C order, and are NULL if empty or not wanted.
typedef void Kernel(Thread thread, const Size *sizes, void *const *buffers);
typedef void Task(Thread thread, const void *context, Size index);

// Calls `task` with each index below `count`, and returns when all have ended. Each thread starts
// on its own run of indices, so that it finds in its cache what it worked on in the last call.
// Results must not depend on the team, so no two tasks may add into the same place.
void run_tasks(Thread thread, Size count, Task *task, const void *context);

// Scratch memory, aligned to a cache line. If there is none, it notes that and returns NULL.
float *borrow(Thread *thread, Size floats);
bool has_failed(Thread thread);  // If so, the results of the whole call are not used.

static inline Size smaller(Size first, Size second) { return first < second ? first : second; }
static inline Size larger(Size first, Size second) { return first > second ? first : second; }
static inline Size divide_up(Size size, Size step) { return (size + step - 1) / step; }
static inline Size round_up(Size size, Size step) { return divide_up(size, step) * step; }

typedef struct {
    Size first, end;
} Range;

static inline Size length_of(Range range) { return range.end - range.first; }

// One of `parts` nearly equal parts of `size`, which are cut at multiples of `step`.
static inline Range range_of(Size size, Size step, Size index, Size parts) {
    const Size steps = divide_up(size, step);
    return (Range){smaller(size, divide_up(steps * index, parts) * step),
                   smaller(size, divide_up(steps * (index + 1), parts) * step)};
}

// How many threads so many multiplications repay. Handing work over takes about a microsecond.
static inline Size threads_for(Thread thread, Size multiplications) {
    return larger(1, smaller(thread.team, multiplications >> 17));
}
