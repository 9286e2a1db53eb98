// Convolutions with ReLU, on [images, height, width, channels]. Each output position's window is
// copied into one row, a few images at a time, and those rows go through a dense layer.
// Padding and the order of a window's numbers are those of `convolve` in policy/blocks/images.py.
#pragma once

#include "dense.h"

typedef struct {
    Size images, height, width, channels, filters, kernel_size, stride, source, clips, bfloat16;
} Convolution;

enum {
    WINDOW_FLOATS = 1 << 16,  // How many are gathered at once, unless one image has more.
    // Each share of the images has a gradient of its own. Their number is fixed, so that the sum
    // does not depend on the threads.
    MOST_SHARES = 8,
    MOST_RUNS =
        256,  // Enough for a kernel size of 16, the largest that arithmetic.py lets through.
};

typedef struct {
    Convolution layer;
    Size padded_height, padded_row;  // A padded row's length is in floats.
    Size down, across, window;       // The output's sides, and the floats in one window.
    Size group, shares, share;       // Images at once; the number of shares; images in a share.
    Size run, offsets[MOST_RUNS];  // A window is runs of floats that lie side by side in the image.
    const void *x;
    const float *mean, *scale, *weight, *bias, *dy;
    float *y, *dx, *gradients;
} Plan;

static Plan plan_convolution(const Size *sizes, void *const *buffers) {
    Convolution layer = *(const Convolution *)sizes;
    Plan plan = {.layer = layer, .x = buffers[0], .mean = buffers[1], .scale = buffers[2]};
    plan.weight = buffers[3];
    plan.padded_height = round_up(layer.height, layer.stride);
    plan.padded_row = round_up(layer.width, layer.stride) * layer.channels;
    plan.down = divide_up(layer.height, layer.stride) - layer.kernel_size / layer.stride + 1;
    plan.across = divide_up(layer.width, layer.stride) - layer.kernel_size / layer.stride + 1;
    plan.window = layer.kernel_size * layer.kernel_size * layer.channels;
    // With a stride of 1, a whole row of the window is one run.
    const Size span = layer.kernel_size / layer.stride,
               blocks_across = layer.stride == 1 ? 1 : span;
    plan.run = layer.kernel_size / blocks_across * layer.channels;
    for (Size i = 0; i < plan.window / plan.run; i++) {
        Size line = i % layer.stride, block = i / layer.stride;
        Size row = block / blocks_across * layer.stride + line;
        plan.offsets[i] = row * plan.padded_row + block % blocks_across * plan.run;
    }
    plan.group = larger(1, WINDOW_FLOATS / (plan.down * plan.across * plan.window));
    plan.group = smaller(plan.group, layer.images);
    plan.share = round_up(divide_up(layer.images, MOST_SHARES), plan.group);
    plan.shares = divide_up(layer.images, plan.share);
    return plan;
}

// Writes one image into `padded`, as floats. The margins are left as they are.
static void read_image(const Plan *plan, Size image, float *padded, float *statistics) {
    const Size channels = plan->layer.channels, length = plan->layer.width * channels;
    float *mean = statistics, *scale = statistics + length;
    for (Size i = 0; plan->layer.source != FEATURES && i < length; i++) {
        mean[i] = i < channels ? plan->mean[image * channels + i] : mean[i - channels];
        scale[i] = i < channels ? plan->scale[image * channels + i] : scale[i - channels];
    }
    const float limit = plan->layer.clips ? NORMALIZED_LIMIT : __builtin_inff();
    for (Size row = 0; row < plan->layer.height; row++) {
        Size at = (image * plan->layer.height + row) * length;
        float *to = padded + row * plan->padded_row;
        if (plan->layer.source == BYTE_PIXELS) {
            const uint8_t *bytes = (const uint8_t *)plan->x + at;
            for (Size i = 0; i < length; i += LANES) {
                Vector pixels = load_bytes(bytes + i, length - i);
                standardize_some(to + i, pixels, mean + i, scale + i, length - i, limit);
            }
        } else if (plan->layer.source == FLOAT_PIXELS) {
            standardize(to, (const float *)plan->x + at, mean, scale, length, limit);
        } else {
            copy(to, (const float *)plan->x + at, length);
        }
    }
}

INLINE void move_runs(const Plan *plan, float *padded, float *rows, const Size run,
                      const bool backwards) {
    const Size runs = plan->window / run, *offsets = plan->offsets;
    const Size down = plan->down, across = plan->across, stride = plan->layer.stride;
    const Size step_down = stride * plan->padded_row, step_across = stride * plan->layer.channels;
    for (Size y = 0; y < down; y++) {
        for (Size x = 0; x < across; x++) {
            float *corner = padded + y * step_down + x * step_across;
            for (Size i = 0; i < runs; i++, rows += run) {
                if (backwards) add_into(corner + offsets[i], rows, run);
                else copy(rows, corner + offsets[i], run);
            }
        }
    }
}

// Copies each window of one image into its row, or `backwards`, adds each row into its window.
INLINE void move_windows(const Plan *plan, float *padded, float *rows, const bool backwards) {
    if (plan->run == LANES) move_runs(plan, padded, rows, LANES, backwards);
    else move_runs(plan, padded, rows, plan->run, backwards);
}

static void gather_windows(const Plan *plan, Size first, Size images, float *padded, float *rows) {
    float *statistics = borrow(2 * plan->layer.width * plan->layer.channels);
    if (plan->layer.height % plan->layer.stride || plan->layer.width % plan->layer.stride) {
        fill_with_zeros(padded, plan->padded_height * plan->padded_row);
    }
    for (Size i = 0; i < images; i++) {
        read_image(plan, first + i, padded, statistics);
        move_windows(plan, padded, rows + i * plan->down * plan->across * plan->window, false);
    }
    give_back(statistics);
}

static void scatter_windows(const Plan *plan, Size first, Size images, float *padded, float *rows) {
    const Size height = plan->layer.height, length = plan->layer.width * plan->layer.channels;
    for (Size i = 0; i < images; i++) {
        fill_with_zeros(padded, plan->padded_height * plan->padded_row);
        move_windows(plan, padded, rows + i * plan->down * plan->across * plan->window, true);
        for (Size row = 0; row < height; row++) {
            copy(plan->dx + ((first + i) * height + row) * length, padded + row * plan->padded_row,
                 length);
        }
    }
}

static void convolve_share(void *context, Size share) {
    const Plan *plan = context;
    const Size positions = plan->down * plan->across, filters = plan->layer.filters;
    const Size start = share * plan->share, end = smaller(start + plan->share, plan->layer.images);
    float *padded = borrow(plan->padded_height * plan->padded_row);
    float *rows = borrow(plan->group * positions * plan->window);
    float *dweight =
        plan->gradients ? plan->gradients + share * (plan->window + 1) * filters : NULL;
    for (Size first = start; first < end; first += plan->group) {
        Size images = smaller(plan->group, end - first), at = first * positions * filters;
        Dense layer = {images * positions, plan->window, filters, RELU, plan->layer.bfloat16};
        gather_windows(plan, first, images, padded, rows);
        if (!plan->dy) {
            forward(layer, rows, plan->weight, plan->bias, plan->y + at, NULL);
            continue;
        }
        // On one thread dW is done before dx begins, so dx may overwrite the windows.
        backward(layer, rows, plan->weight, plan->y + at, plan->dy + at, plan->dx ? rows : NULL,
                 dweight, dweight + plan->window * filters, first > start, NULL);
        if (plan->dx) scatter_windows(plan, first, images, padded, rows);
    }
    give_back(rows);
    give_back(padded);
}

// x, mean, scale, weight, bias → y. The mean and scale are [images, channels], for pixels.
static void convolution(const Size *sizes, void *const *buffers, Threads *threads) {
    Plan plan = plan_convolution(sizes, buffers);
    plan.bias = buffers[4];
    plan.y = buffers[5];
    run_tasks(threads, plan.shares, convolve_share, &plan);
}

// x, mean, scale, weight, y, dy → dx, dweight, dbias. Pixels have no dx.
static void convolution_backward(const Size *sizes, void *const *buffers, Threads *threads) {
    Plan plan = plan_convolution(sizes, buffers);
    const Size weights = plan.window * plan.layer.filters, size = weights + plan.layer.filters;
    plan.y = buffers[4];
    plan.dy = buffers[5];
    plan.dx = buffers[6];
    plan.gradients = borrow(plan.shares * size);
    run_tasks(threads, plan.shares, convolve_share, &plan);
    for (Size share = 1; share < plan.shares; share++) {
        add_into(plan.gradients, plan.gradients + share * size, size);
    }
    if (buffers[7]) copy(buffers[7], plan.gradients, weights);
    if (buffers[8]) copy(buffers[8], plan.gradients + weights, plan.layer.filters);
    give_back(plan.gradients);
}
