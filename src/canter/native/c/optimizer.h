// A network's parameters are one flat vector, and its gradient comes as one piece for each array.
// In these kernels, `sizes` is the number of pieces and then the size of each.
#pragma once

#include "vectors.h"

enum { FLOATS_IN_A_TASK = 1 << 16 };

typedef struct Pieces Pieces;
struct Pieces {
    const Size *sizes;
    void *const *pieces;
    // Is called for runs of `count` floats, which start at `at` in the flat vector.
    void (*visit)(const Pieces *self, float *piece, Size at, Size count);
    float *parameters, *first_moment, *second_moment;
    float factor, first_decay, second_decay, step, second_correction, epsilon;
};

static void visit_range(void *context, Size index) {
    const Pieces *self = context;
    const Size low = index * FLOATS_IN_A_TASK, high = low + FLOATS_IN_A_TASK;
    for (Size i = 0, start = 0; i < self->sizes[0]; start += self->sizes[++i]) {
        Size from = larger(start, low), to = smaller(start + self->sizes[i + 1], high);
        if (from < to) {
            self->visit(self, (float *)self->pieces[i] + (from - start), from, to - from);
        }
    }
}

static void visit_all(Pieces *self, Threads *threads) {
    Size total = 0;
    for (Size i = 1; i <= self->sizes[0]; i++) total += self->sizes[i];
    run_tasks(threads, divide_up(total, FLOATS_IN_A_TASK), visit_range, self);
}

static void copy_out(const Pieces *self, float *piece, Size at, Size count) {
    memcpy(piece, self->parameters + at, (size_t)count * sizeof *piece);
}

// vector → pieces
static void split(const Size *sizes, void *const *buffers, Threads *threads) {
    visit_all(
        &(Pieces){
            .sizes = sizes, .pieces = buffers + 1, .visit = copy_out, .parameters = buffers[0]},
        threads);
}

// limit, pieces → limit / max(‖pieces‖, limit)
static void clipping_factor(const Size *sizes, void *const *buffers, Threads *threads) {
    (void)threads;
    Vector sums[4] = {{0}};
    for (Size piece = 1; piece <= sizes[0]; piece++) {
        const float *values = buffers[piece];
        for (Size i = 0; i < sizes[piece]; i += 4 * LANES) {
            UNROLLED for (int part = 0; part < 4; part++) {
                Vector some = load_some(values + i + part * LANES, sizes[piece] - i - part * LANES);
                sums[part] += some * some;
            }
        }
    }
    Vector total[LANES] = {sums[0] + sums[1] + sums[2] + sums[3]};
    float norm = square_root(sums_of(total))[0];
    float limit = *(const float *)buffers[0];
    *(float *)buffers[sizes[0] + 1] = norm < limit ? 1 : limit / norm;
}

// Algorithm 1 of Kingma and Ba 2015. Without a first moment it is RMSProp.
static void take_step(const Pieces *given, float *gradient, Size at, Size count) {
    const Pieces self = *given;
    for (Size i = 0; i < count; i += LANES, at += LANES) {
        const Size some = count - i;
        Vector g = load_some(gradient + i, some) * self.factor, m = g;
        if (self.first_moment) {
            m = self.first_decay * load_some(self.first_moment + at, some) +
                (1 - self.first_decay) * g;
            store_some(self.first_moment + at, m, some);
        }
        Vector v = self.second_decay * load_some(self.second_moment + at, some);
        v += (1 - self.second_decay) * g * g;
        store_some(self.second_moment + at, v, some);
        Vector change = self.step * m / (square_root(v * self.second_correction) + self.epsilon);
        store_some(self.parameters + at, load_some(self.parameters + at, some) - change, some);
    }
}

static float bias_correction(double decay, int32_t steps) {
    double power = 1;
    for (; steps; steps /= 2, decay *= decay) power *= steps % 2 ? decay : 1;
    return (float)(1 / (1 - power));
}

// parameters, first moment, second moment, count, [β₁, β₂, ε], learning rate, the gradient's
// factor, pieces. The first four are changed in place.
static void adam(const Size *sizes, void *const *buffers, Threads *threads) {
    int32_t *count = buffers[3];
    const float *constants = buffers[4], *rate = buffers[5], *factor = buffers[6];
    if (*count < INT32_MAX) ++*count;
    Pieces self = {
        .sizes = sizes,
        .pieces = buffers + 7,
        .visit = take_step,
        .parameters = buffers[0],
        .first_moment = buffers[1],
        .second_moment = buffers[2],
        .factor = *factor,
        .first_decay = constants[0],
        .second_decay = constants[1],
        .step = *rate * bias_correction(constants[0], *count),
        .second_correction = bias_correction(constants[1], *count),
        .epsilon = constants[2],
    };
    visit_all(&self, threads);
}
