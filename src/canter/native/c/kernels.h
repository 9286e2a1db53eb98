// What library.c, which is compiled once, shares with kernels.c, which is compiled once for each
// instruction set. The enums and structs here have twins in ../library.py.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef int64_t Size;

enum { LINEAR, RELU, TANH };
enum { FEATURES, BYTE_PIXELS, FLOAT_PIXELS };  // Pixels are standardised as they are read.
enum {
    DENSE,
    DENSE_BACKWARD,
    CONVOLUTION,
    CONVOLUTION_BACKWARD,
    NETWORK,
    SPLIT,
    CLIPPING_FACTOR,
    ADAM,
    RECURRENT,
    RECURRENT_BACKWARD,
    KERNEL_COUNT
};

typedef struct Threads Threads;  // XLA's pool. NULL stands for the calling thread alone.

// `sizes` says what to compute. `buffers` has the inputs and then the outputs, in C order. A buffer
// that is empty or not wanted is NULL.
typedef void Kernel(const Size *sizes, void *const *buffers, Threads *threads);

// Calls `task` with each index below `count`, in any order, and returns when all have ended.
// Results must not depend on the number of threads, so no two tasks may add into the same place.
void run_tasks(Threads *threads, Size count, void (*task)(void *context, Size index),
               void *context);
Size thread_count(Threads *threads);

// Scratch memory, aligned to a cache line.
float *borrow(Size floats);
void give_back(float *scratch);

static inline Size smaller(Size first, Size second) { return first < second ? first : second; }
static inline Size larger(Size first, Size second) { return first > second ? first : second; }
static inline Size divide_up(Size size, Size step) { return (size + step - 1) / step; }
static inline Size round_up(Size size, Size step) { return divide_up(size, step) * step; }
