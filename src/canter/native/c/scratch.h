// Each thread's scratch memory. It is kept for the next call, since fresh pages from the system
// cost more than a small layer.
#pragma once

#include <stdatomic.h>
#include <stdlib.h>

#include "kernels.h"

enum { LINE = 64, MOST_BLOCKS = 12, MOST_KEPT_FLOATS = 1 << 22, SPARES = 8 };

typedef struct Scratch {
    char *blocks[MOST_BLOCKS];
    Size sizes[MOST_BLOCKS];
    bool has_failed;
} Scratch;

float *borrow(Thread *thread, Size floats) {
    const int index = thread->borrowed++;
    char **block = &thread->scratch->blocks[index];
    Size *size = &thread->scratch->sizes[index];
#ifdef __SANITIZE_ADDRESS__
    const bool fits = false;  // Every block is new and exact, so that any overrun is seen.
    const size_t alignment = 1;
#else
    const bool fits = *block && floats <= *size;
    const size_t alignment = LINE;
#endif
    if (!fits) {
        free(*block);
        *block = malloc((size_t)larger(floats, 1) * sizeof(float) + alignment - 1);
        *size = floats;
    }
    if (*block) return (void *)(*block + -(uintptr_t)*block % alignment);
    thread->scratch->has_failed = true;
    return NULL;
}

bool has_failed(Thread thread) { return thread.scratch->has_failed; }

static void free_blocks_over(Scratch *scratch, Size floats) {
    for (int i = 0; i < MOST_BLOCKS; i++) {
        if (scratch->sizes[i] <= floats) continue;
        free(scratch->blocks[i]);
        scratch->blocks[i] = NULL;
        scratch->sizes[i] = 0;
    }
}

// For the threads that call the library, which come and go.
static _Atomic(Scratch *) spares[SPARES];

static Scratch *take_scratch(void) {
    for (int i = 0; i < SPARES; i++) {
        Scratch *spare = atomic_exchange(&spares[i], NULL);
        if (spare) return spare;
    }
    return calloc(1, sizeof(Scratch));
}

static void give_back(Scratch *scratch) {
    free_blocks_over(scratch, MOST_KEPT_FLOATS);
    scratch->has_failed = false;
    for (int i = 0; i < SPARES; i++) {
        Scratch *none = NULL;
        if (atomic_compare_exchange_strong(&spares[i], &none, scratch)) return;
    }
    free_blocks_over(scratch, -1);
    free(scratch);
}
