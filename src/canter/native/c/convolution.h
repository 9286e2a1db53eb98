// Convolutions with ReLU, on [images, height, width, channels]. Each output position's window is
// copied into one row, a few images at a time, and those rows go through a dense layer.
// Padding and the order of a window's numbers are those of `convolve` in policy/blocks/images.py.
#pragma once

#include "dense.h"

typedef struct {
    Size images, height, width, channels, filters, kernel, stride, source, is_limited, bfloat16;
} Convolution;

enum {
    WINDOW_FLOATS = 1 << 16,  // How many are gathered at once, unless one image has more.
    // Each share of the images has a gradient of its own. Their number is fixed, so that the sum
    // does not depend on the threads.
    MOST_SHARES = 8,
    MOST_RUNS = 256,  // Enough for a kernel of 16, the largest that arithmetic.py lets through.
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
} Job;

static Job plan_convolution(const Size *sizes, void *const *buffers) {
    Convolution layer = *(const Convolution *)sizes;
    Job job = {.layer = layer, .x = buffers[0], .mean = buffers[1], .scale = buffers[2]};
    job.weight = buffers[3];
    job.padded_height = round_up(layer.height, layer.stride);
    job.padded_row = round_up(layer.width, layer.stride) * layer.channels;
    job.down = divide_up(layer.height, layer.stride) - layer.kernel / layer.stride + 1;
    job.across = divide_up(layer.width, layer.stride) - layer.kernel / layer.stride + 1;
    job.window = layer.kernel * layer.kernel * layer.channels;
    // With a stride of 1, a whole row of the window is one run.
    const Size span = layer.kernel / layer.stride, blocks_across = layer.stride == 1 ? 1 : span;
    job.run = layer.kernel / blocks_across * layer.channels;
    for (Size i = 0; i < job.window / job.run; i++) {
        Size line = i % layer.stride, block = i / layer.stride;
        Size row = block / blocks_across * layer.stride + line;
        job.offsets[i] = row * job.padded_row + block % blocks_across * job.run;
    }
    job.group = larger(1, WINDOW_FLOATS / (job.down * job.across * job.window));
    job.group = smaller(job.group, layer.images);
    job.share = round_up(divide_up(layer.images, MOST_SHARES), job.group);
    job.shares = divide_up(layer.images, job.share);
    return job;
}

// Writes one image into `padded`, as floats. The margins are left as they are.
static void read_image(const Job *job, Size image, float *padded, float *statistics) {
    const Size channels = job->layer.channels, length = job->layer.width * channels;
    float *mean = statistics, *scale = statistics + length;
    for (Size i = 0; job->layer.source != FEATURES && i < length; i++) {
        mean[i] = i < channels ? job->mean[image * channels + i] : mean[i - channels];
        scale[i] = i < channels ? job->scale[image * channels + i] : scale[i - channels];
    }
    const float limit = job->layer.is_limited ? NORMALIZED_LIMIT : __builtin_inff();
    for (Size row = 0; row < job->layer.height; row++) {
        Size at = (image * job->layer.height + row) * length;
        float *to = padded + row * job->padded_row;
        if (job->layer.source == BYTE_PIXELS) {
            const uint8_t *bytes = (const uint8_t *)job->x + at;
            for (Size i = 0; i < length; i += LANES) {
                Vector pixels = load_bytes(bytes + i, length - i);
                standardize_some(to + i, pixels, mean + i, scale + i, length - i, limit);
            }
        } else if (job->layer.source == FLOAT_PIXELS) {
            standardize(to, (const float *)job->x + at, mean, scale, length, limit);
        } else {
            copy(to, (const float *)job->x + at, length);
        }
    }
}

INLINE void move_runs(const Job *job, float *padded, float *rows, const Size run,
                      const bool backwards) {
    const Size runs = job->window / run, *offsets = job->offsets;
    const Size down = job->down, across = job->across, stride = job->layer.stride;
    const Size step_down = stride * job->padded_row, step_across = stride * job->layer.channels;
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
INLINE void move_windows(const Job *job, float *padded, float *rows, const bool backwards) {
    if (job->run == LANES) move_runs(job, padded, rows, LANES, backwards);
    else move_runs(job, padded, rows, job->run, backwards);
}

static void gather_windows(const Job *job, Size first, Size images, float *padded, float *rows) {
    float *statistics = borrow(2 * job->layer.width * job->layer.channels);
    if (job->layer.height % job->layer.stride || job->layer.width % job->layer.stride) {
        fill_with_zeros(padded, job->padded_height * job->padded_row);
    }
    for (Size i = 0; i < images; i++) {
        read_image(job, first + i, padded, statistics);
        move_windows(job, padded, rows + i * job->down * job->across * job->window, false);
    }
    give_back(statistics);
}

static void scatter_windows(const Job *job, Size first, Size images, float *padded, float *rows) {
    const Size height = job->layer.height, length = job->layer.width * job->layer.channels;
    for (Size i = 0; i < images; i++) {
        fill_with_zeros(padded, job->padded_height * job->padded_row);
        move_windows(job, padded, rows + i * job->down * job->across * job->window, true);
        for (Size row = 0; row < height; row++) {
            copy(job->dx + ((first + i) * height + row) * length, padded + row * job->padded_row,
                 length);
        }
    }
}

static void convolve_share(void *context, Size share) {
    const Job *job = context;
    const Size positions = job->down * job->across, filters = job->layer.filters;
    const Size start = share * job->share, end = smaller(start + job->share, job->layer.images);
    float *padded = borrow(job->padded_height * job->padded_row);
    float *rows = borrow(job->group * positions * job->window);
    float *dweight = job->gradients ? job->gradients + share * (job->window + 1) * filters : NULL;
    for (Size first = start; first < end; first += job->group) {
        Size images = smaller(job->group, end - first), at = first * positions * filters;
        Dense layer = {images * positions, job->window, filters, RELU, job->layer.bfloat16};
        gather_windows(job, first, images, padded, rows);
        if (!job->dy) {
            forward(layer, rows, job->weight, job->bias, job->y + at, NULL);
            continue;
        }
        // On one thread dW is done before dx begins, so dx may overwrite the windows.
        backward(layer, rows, job->weight, job->y + at, job->dy + at, job->dx ? rows : NULL,
                 dweight, dweight + job->window * filters, first > start, NULL);
        if (job->dx) scatter_windows(job, first, images, padded, rows);
    }
    give_back(rows);
    give_back(padded);
}

// x, mean, scale, weight, bias → y. The mean and scale are [images, channels], for pixels.
static void convolution(const Size *sizes, void *const *buffers, Threads *threads) {
    Job job = plan_convolution(sizes, buffers);
    job.bias = buffers[4];
    job.y = buffers[5];
    run_tasks(threads, job.shares, convolve_share, &job);
}

// x, mean, scale, weight, y, dy → dx, dweight, dbias. Pixels have no dx.
static void convolution_backward(const Size *sizes, void *const *buffers, Threads *threads) {
    Job job = plan_convolution(sizes, buffers);
    const Size weights = job.window * job.layer.filters, size = weights + job.layer.filters;
    job.y = buffers[4];
    job.dy = buffers[5];
    job.dx = buffers[6];
    job.gradients = borrow(job.shares * size);
    run_tasks(threads, job.shares, convolve_share, &job);
    for (Size share = 1; share < job.shares; share++) {
        add_into(job.gradients, job.gradients + share * size, size);
    }
    if (buffers[7]) copy(buffers[7], job.gradients, weights);
    if (buffers[8]) copy(buffers[8], job.gradients + weights, job.layer.filters);
    give_back(job.gradients);
}
