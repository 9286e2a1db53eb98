// A network's parameters are one flat vector, and its gradient comes as one piece for each array.
//
// `sizes` is the number of networks, and for each the number of its pieces and the size of each.
// Each network has a NetworkBuffers, and then its pieces.
#pragma once

#include "vectors.h"

// A norm is summed in chunks, whose size does not depend on the threads.
enum { CHUNK = 1024, COST_OF_A_FLOAT = 32 };  // The second is in multiplications.

typedef struct {
    float *vector, *first_moment, *second_moment;
    int32_t *count;
    const float *rate;  // The learning rate, or a target's share.
    float *pieces[];
} NetworkBuffers;

// `count` floats of one piece and one chunk, which start at `at` in the flat vector.
typedef struct {
    const NetworkBuffers *network;
    float *piece;
    Size at, count;
    float *squares;  // The chunk's sum of them.
} Span;

typedef struct {
    float factor, first_decay, second_decay, epsilon;
} Constants;

typedef struct {
    const Size *sizes;
    void *const *buffers;
    Size chunks, parts;
    void (*visit)(Span span, Constants constants);
    float *squares;
    Constants constants;
} Walk;

static const NetworkBuffers *next_network(const NetworkBuffers *network, Size pieces) {
    return (const NetworkBuffers *)(network->pieces + pieces);
}

static void visit_part(UNUSED Thread thread, const void *context, Size index) {
    const Walk *walk = context;
    const Range own = range_of(walk->chunks, 1, index, walk->parts);
    const NetworkBuffers *network = (const NetworkBuffers *)walk->buffers;
    const Size *sizes = walk->sizes + 1;
    for (Size left = walk->sizes[0], before = 0; left > 0; left--, sizes += sizes[0] + 1) {
        Size start = 0;
        for (Size i = 0; i < sizes[0]; start += sizes[++i]) {
            const Size end = smaller(start + sizes[i + 1], (own.end - before) * CHUNK);
            for (Size at = larger(start, (own.first - before) * CHUNK); at < end;) {
                const Size count = smaller(end - at, CHUNK - at % CHUNK);
                float *piece = network->pieces[i] + (at - start);
                float *squares = walk->squares ? walk->squares + before + at / CHUNK : NULL;
                walk->visit((Span){network, piece, at, count, squares}, walk->constants);
                at += count;
            }
        }
        before += divide_up(start, CHUNK);
        network = next_network(network, sizes[0]);
    }
}

static Walk plan_walk(Thread thread, const Size *sizes, void *const *buffers) {
    Walk walk = {.sizes = sizes, .buffers = buffers};
    for (Size left = *sizes++; left > 0; left--, sizes += sizes[0] + 1) {
        Size total = 0;
        for (Size i = 1; i <= sizes[0]; i++) total += sizes[i];
        walk.chunks += divide_up(total, CHUNK);
    }
    walk.parts = threads_for(thread, walk.chunks * CHUNK * COST_OF_A_FLOAT);
    return walk;
}

static void visit_all(Thread thread, Walk walk, void (*visit)(Span, Constants)) {
    walk.visit = visit;
    run_tasks(thread, walk.parts, visit_part, &walk);
}

static void copy_out(Span span, UNUSED Constants constants) {
    copy(span.piece, span.network->vector + span.at, span.count);
}

// Cuts each vector into its pieces.
static void split(Thread thread, const Size *sizes, void *const *buffers) {
    visit_all(thread, plan_walk(thread, sizes, buffers), copy_out);
}

static void move_towards(Span span, UNUSED Constants constants) {
    float *target = span.network->vector + span.at, share = *span.network->rate;
    const Range all = {0, span.count};
    FOR_VECTORS(all, SET(target, GET(target) + share * (GET(span.piece) - GET(target))););
}

// Moves each vector in place, a share of the way to its pieces.
static void approach(Thread thread, const Size *sizes, void *const *buffers) {
    visit_all(thread, plan_walk(thread, sizes, buffers), move_towards);
}

static void add_squares(Span span, UNUSED Constants constants) {
    Vector sums = {0};
    FOR_VECTORS(((Range){0, span.count}), sums += GET(span.piece) * GET(span.piece););
    *span.squares = (span.at % CHUNK ? *span.squares : 0) + sum_of(sums);
}

// 1 / (1 - βⁿ)
static float bias_correction(double decay, int32_t steps) {
    double power = 1;
    for (; steps; steps /= 2, decay *= decay) power *= steps % 2 ? decay : 1;
    return (float)(1 / (1 - power));
}

// Algorithm 1 of Kingma and Ba 2015. Without a first moment it is RMSProp.
static void take_step(Span span, Constants own) {
    const NetworkBuffers *network = span.network;
    const float step = *network->rate * bias_correction(own.first_decay, *network->count);
    const float correction = bias_correction(own.second_decay, *network->count);
    float *vector = network->vector + span.at, *second = network->second_moment + span.at;
    float *first = network->first_moment ? network->first_moment + span.at : NULL;
    FOR_VECTORS(((Range){0, span.count}), {
        Vector g = GET(span.piece) * own.factor;
        Vector m = first ? own.first_decay * GET(first) + (1 - own.first_decay) * g : g;
        Vector v = own.second_decay * GET(second) + (1 - own.second_decay) * g * g;
        if (first) SET(first, m);
        SET(second, v);
        SET(vector, GET(vector) - step * m / (square_root(v * correction) + own.epsilon));
    });
}

// One step for each network, in place. The first two buffers are [β₁, β₂, ε], and any limit on
// the joint norm of all the gradients.
static void descend(Thread thread, const Size *sizes, void *const *buffers) {
    const float *given = buffers[0], *limit = buffers[1];
    Walk walk = plan_walk(thread, sizes, buffers + 2);
    walk.constants = (Constants){1, given[0], given[1], given[2]};
    if (limit) {
        if (!(walk.squares = borrow(&thread, walk.chunks))) return;
        visit_all(thread, walk, add_squares);
        double squares = 0;
        for (Size chunk = 0; chunk < walk.chunks; chunk++) squares += walk.squares[chunk];
        const float norm = square_root(splat((float)squares))[0];
        walk.constants.factor = norm < *limit ? 1 : *limit / norm;
    }
    const NetworkBuffers *network = (const NetworkBuffers *)walk.buffers;
    for (Size left = *sizes++; left > 0; left--, sizes += sizes[0] + 1) {
        if (*network->count < INT32_MAX) ++*network->count;
        network = next_network(network, sizes[0]);
    }
    visit_all(thread, walk, take_step);
}
