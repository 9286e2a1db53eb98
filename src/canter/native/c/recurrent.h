// Recurrent cells along sequences, as in policy/blocks/cells.py. XLA would run a dozen small
// operations for each step, and spend most of its time between them.
#pragma once

#include "products.h"

enum { GRU, LSTM };

typedef struct {
    Size steps, sequences, units, cell;
} Recurrent;

static inline Size gates_of(Recurrent layer) { return layer.cell == LSTM ? 4 : 3; }
static inline Size state_size_of(Recurrent layer) { return layer.units << (layer.cell == LSTM); }

// For each unit, the backward pass needs this many numbers from the forward pass.
enum { KEPT = 4 };

// A row's gates, or the parts of its state, lie side by side. These reach some units of one part.
typedef struct {
    Size units, first;
} Units;

INLINE Vector get(Units at, const float *row, Size part) {
    return load_some(row + part * at.units + at.first, at.units - at.first);
}

INLINE void put(Units at, float *row, Size part, Vector values) {
    store_some(row + part * at.units + at.first, values, at.units - at.first);
}

INLINE void gru_step(Units at, const float *x, const float *recalled, const float *before,
                     float *after, float *kept) {
    Vector keep = sigmoid(get(at, x, 0) + get(at, recalled, 0));
    Vector reset = sigmoid(get(at, x, 1) + get(at, recalled, 1));
    Vector new = hyperbolic_tangent(get(at, x, 2) + reset * get(at, recalled, 2));
    put(at, after, 0, new + keep * (get(at, before, 0) - new));
    put(at, kept, 0, keep);
    put(at, kept, 1, reset);
    put(at, kept, 2, new);
    put(at, kept, 3, get(at, recalled, 2));
}

// `dstate` comes as the gradient of the state after the step. It leaves as that of the state before
// it, except for the part that flows through the weight.
INLINE void gru_step_back(Units at, const float *kept, const float *before, float *dstate,
                          float *dx, float *drecalled) {
    Vector keep = get(at, kept, 0), reset = get(at, kept, 1), new = get(at, kept, 2);
    Vector dh = get(at, dstate, 0), dnew = dh * (1.0f - keep) * (1.0f - new * new);
    Vector dkeep = dh * (get(at, before, 0) - new) * keep * (1.0f - keep);
    Vector dreset = dnew * get(at, kept, 3) * reset * (1.0f - reset);
    put(at, dstate, 0, dh * keep);
    put(at, dx, 0, dkeep);
    put(at, dx, 1, dreset);
    put(at, dx, 2, dnew);
    put(at, drecalled, 0, dkeep);
    put(at, drecalled, 1, dreset);
    put(at, drecalled, 2, dnew * reset);
}

INLINE void lstm_step(Units at, const float *x, const float *recalled, const float *before,
                      float *after, float *kept) {
    Vector gates[4];  // Keep, write, show, and the new content.
    UNROLLED for (int i = 0; i < 4; i++) {
        Vector sum = get(at, x, i) + get(at, recalled, i);
        gates[i] = i < 3 ? sigmoid(sum) : hyperbolic_tangent(sum);
        put(at, kept, i, gates[i]);
    }
    Vector content = gates[0] * get(at, before, 1) + gates[1] * gates[3];
    put(at, after, 0, gates[2] * hyperbolic_tangent(content));
    put(at, after, 1, content);
}

INLINE void lstm_step_back(Units at, const float *kept, const float *before, float *dstate,
                           float *dx, float *drecalled) {
    Vector keep = get(at, kept, 0), write = get(at, kept, 1), show = get(at, kept, 2);
    Vector new = get(at, kept, 3), old = get(at, before, 1), dh = get(at, dstate, 0);
    Vector shown = hyperbolic_tangent(keep * old + write * new);
    Vector dcontent = get(at, dstate, 1) + dh * show * (1.0f - shown * shown);
    Vector dgates[] = {
        dcontent * old * keep * (1.0f - keep),
        dcontent * new * write * (1.0f - write),
        dh * shown * show * (1.0f - show),
        dcontent * write * (1.0f - new * new),
    };
    put(at, dstate, 0, splat(0));
    put(at, dstate, 1, dcontent * keep);
    UNROLLED for (int i = 0; i < 4; i++) {
        put(at, dx, i, dgates[i]);
        put(at, drecalled, i, dgates[i]);
    }
}

// A block whose right operand is packed once, for all steps.
static Block packed_for_steps(Thread *thread, Operand right, Size rows, Size columns, Size depth) {
    float *panels = borrow(thread, packed_size(columns, depth));
    if (panels) pack_right(panels, right, columns, depth, false);
    return packed_block(panels, rows, columns, depth);
}

// x, weight, stored, restarts → after, before, kept. Without the last two, there is no way back.
static void recurrent(Thread thread, const Size *sizes, void *const *buffers) {
    const Recurrent layer = *(const Recurrent *)sizes;
    const Size count = layer.sequences, units = layer.units;
    const Size width = gates_of(layer) * units, size = state_size_of(layer);
    const float *x = buffers[0], *stored = buffers[2];
    const bool *restarts = buffers[3];
    float *after = buffers[4], *all_before = buffers[5], *all_kept = buffers[6];
    float *recalled = borrow(&thread, count * width);
    float *scratch = borrow(&thread, count * size + KEPT * units);
    Block block = packed_for_steps(&thread, (Operand){buffers[1], 1, width}, count, width, units);
    if (has_failed(thread)) return;
    block.left_row_stride = size;
    block.out = recalled;
    block.out_stride = width;
    for (Size first = 0; first < layer.steps * count; first += count) {
        float *before = all_before ? all_before + first * size : scratch;
        for (Size i = 0, row = first; i < count; i++, row++) {
            const bool is_stored = first == 0 || restarts[row];
            copy(before + i * size, is_stored ? stored + row * size : after + (row - count) * size,
                 size);
        }
        block.left = before;
        multiply_float32(&block);
        for (Size i = 0, row = first; i < count; i++, row++) {
            float *kept = all_kept ? all_kept + row * KEPT * units : scratch + count * size;
            const float *own = x + row * width, *sums = recalled + i * width;
            for (Units at = {units, 0}; at.first < units; at.first += LANES) {
                float *state = after + row * size;
                if (layer.cell == GRU) gru_step(at, own, sums, before + i * size, state, kept);
                else lstm_step(at, own, sums, before + i * size, state, kept);
            }
        }
    }
}

// weight, restarts, before, kept, dafter → dx, dweight, dstored
static void recurrent_backward(Thread thread, const Size *sizes, void *const *buffers) {
    const Recurrent layer = *(const Recurrent *)sizes;
    const Size count = layer.sequences, units = layer.units, rows = layer.steps * count;
    const Size width = gates_of(layer) * units, size = state_size_of(layer);
    const bool *restarts = buffers[1];
    const float *before = buffers[2], *kept = buffers[3], *dafter = buffers[4];
    float *dx = buffers[5], *dstored = buffers[7];
    float *drecalled = borrow(&thread, rows * width), *dstate = borrow(&thread, count * size);
    Block block = packed_for_steps(&thread, (Operand){buffers[0], width, 1}, count, units, width);
    if (has_failed(thread)) return;
    block.left_row_stride = width;
    block.start = block.out = dstate;
    block.start_stride = block.out_stride = size;
    fill_with_zeros(dstate, count * size);
    fill_with_zeros(dstored, rows * size);
    for (Size first = rows - count; first >= 0; first -= count) {
        add_into(dstate, dafter + first * size, count * size);
        for (Size i = 0, row = first; i < count; i++, row++) {
            const float *own = kept + row * KEPT * units, *state = before + row * size;
            float *dgates = dx + row * width, *dsums = drecalled + row * width;
            for (Units at = {units, 0}; at.first < units; at.first += LANES) {
                float *dbefore = dstate + i * size;
                if (layer.cell == GRU) gru_step_back(at, own, state, dbefore, dgates, dsums);
                else lstm_step_back(at, own, state, dbefore, dgates, dsums);
            }
        }
        block.left = drecalled + first * width;
        multiply_float32(&block);
        for (Size i = 0, row = first; i < count; i++, row++) {
            if (first > 0 && !restarts[row]) continue;
            copy(dstored + row * size, dstate + i * size, size);
            fill_with_zeros(dstate + i * size, size);
        }
    }
    Product product = {
        .columns = width, .depth = rows,
        .left = {before, 1, size}, .right = {drecalled, 1, width}, .out = buffers[6],
    };
    multiply(thread, &product, (Part){{0, units}, {0, width}});
}
