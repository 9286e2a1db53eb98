// Whole stacks of layers in one call, such as an actor and a critic, and how threads share them.
//
// `sizes` is the number of stacks, and for each a StackSizes and then its layers' LayerSizes. The
// buffers are a StackBuffers and then the layers' LayerBuffers, for each stack in turn. What the
// backward pass needs is kept only if the forward pass is given buffers for it.
#pragma once

#include "layers.h"

enum { MOST_IN_A_STACK = 16 };  // As in ../stacks.py.
enum { MOST_ROWS_AT_ONCE = 256, CACHED_WEIGHTS = 1 << 18 };

typedef struct {
    Size rows, layers;
} StackSizes;

typedef struct {
    const float *x;
    float *y;  // Stands for the last layer's.
    const float *mean, *scale;  // If given, x is standardised first. That is for acting only.
    const float *dy;
    float *dx;
} StackBuffers;

typedef struct {
    StackBuffers at;
    Size rows, count, weights, parts;
    bool meets_often;  // Whether threads meet after each layer, or take rows through all of them.
    Layer layers[MOST_IN_A_STACK];
} Stack;

typedef struct {
    const Size *sizes;
    void *const *buffers;
    void (*run)(Thread thread, Stack *stack);
} Call;

static Stack *read_stack(Stack *stack, const Call *call, Size index) {
    const StackSizes *own = (const StackSizes *)(call->sizes + 1);
    const StackBuffers *buffers = (const StackBuffers *)call->buffers;
    for (; index > 0; index--) {
        buffers = (const StackBuffers *)((const LayerBuffers *)(buffers + 1) + own->layers);
        own = (const StackSizes *)((const LayerSizes *)(own + 1) + own->layers);
    }
    stack->at = *buffers;
    stack->rows = own->rows;
    stack->count = own->layers;
    stack->weights = 0;
    for (Size i = 0; i < own->layers; i++) {
        const LayerSizes size = ((const LayerSizes *)(own + 1))[i];
        stack->layers[i] = (Layer){.size = size, .at = ((const LayerBuffers *)(buffers + 1))[i]};
        stack->weights += size.inputs * size.outputs;
    }
    stack->layers[own->layers - 1].at.y = buffers->y;
    return stack;
}

// Each part of the rows reads all the weights, which is slow if those do not fit in the cache.
static void plan(Thread thread, Stack *stack) {
    stack->parts = threads_for(thread, stack->rows * stack->weights);
    stack->meets_often =
        stack->weights > CACHED_WEIGHTS && stack->rows < MOST_ROWS_AT_ONCE * stack->parts;
    for (Size i = 0; i < stack->count; i++) {
        stack->meets_often |= stack->layers[i].size.normalization == BY_BATCH;
    }
}

// Gives each missing array its place in `block`, or with no block only counts their floats.
static void place(float **array, Size floats, float *block, Size *used) {
    if (*array) return;
    if (block) *array = block + *used;
    *used += round_up(floats, 16);
}

static Size place_arrays(Stack *stack, bool is_backward, float *block) {
    Size used = 0;
    for (Size i = 0; i < stack->count; i++) {
        Layer *layer = &stack->layers[i];
        const Size outputs = layer->size.outputs, normalization = layer->size.normalization;
        layer->rows = stack->rows;
        layer->x = i ? layer[-1].at.y : stack->at.x;
        place(&layer->at.y, stack->rows * outputs, block, &used);
        if (block && !layer->at.z) layer->at.z = layer->at.y;
        if (normalization != UNNORMALIZED) {
            const Size lines = normalization == BY_LAYER ? stack->rows : outputs;
            place(&layer->at.moments, 3 * lines, block, &used);
            if (is_backward) place(&layer->at.dgain, outputs, block, &used);
            if (is_backward) place(&layer->at.dshift, outputs, block, &used);
        }
        if (!is_backward) continue;
        place(&layer->dz, stack->rows * outputs, block, &used);
        if (normalization == BY_LAYER) place(&layer->dn, stack->rows * outputs, block, &used);
        else layer->dn = layer->dz;
    }
    return used;
}

static bool borrow_arrays(Thread *thread, Stack *stack, bool is_backward) {
    float *block = borrow(thread, place_arrays(stack, is_backward, NULL));
    if (block) place_arrays(stack, is_backward, block);
    return block;
}

typedef struct {
    const Stack *stack;
    Size layer;
} Turn;

static Part part_of_layer(const Stack *stack, const Layer *layer, Size index) {
    const Size rows = stack->rows, outputs = layer->size.outputs, parts = stack->parts;
    if (layer->size.normalization == BY_BATCH) {
        return (Part){{0, rows}, range_of(outputs, LINE_FLOATS, index, parts)};
    }
    if (layer->size.normalization == BY_LAYER || !stack->meets_often) {
        return (Part){range_of(rows, 2, index, parts), {0, outputs}};
    }
    return tile_of(rows, outputs, index, parts);
}

static void forward_layer(Thread thread, const void *context, Size index) {
    const Turn *turn = context;
    const Layer *layer = &turn->stack->layers[turn->layer];
    compute_outputs(thread, layer, part_of_layer(turn->stack, layer, index));
}

// Returns x, standardised if that is wanted.
static const float *inputs_of(Thread *thread, const Stack *stack) {
    const Size inputs = stack->layers->size.inputs;
    if (!stack->at.mean) return stack->at.x;
    float *x = borrow(thread, stack->rows * inputs);
    for (Size at = 0; x && at < stack->rows * inputs; at += inputs) {
        FOR_VECTORS(((Range){0, inputs}), {
            Vector values = (GET(stack->at.x + at) - GET(stack->at.mean)) * GET(stack->at.scale);
            SET(x + at, within(values, NORMALIZED_LIMIT));
        });
    }
    return x;
}

static void forward_by_layers(Thread thread, Stack *stack) {
    if (!(stack->at.x = inputs_of(&thread, stack)) || !borrow_arrays(&thread, stack, false)) return;
    for (Size i = 0; i < stack->count; i++) {
        run_tasks(thread, stack->parts, forward_layer, &(Turn){stack, i});
    }
}

// Some rows are a stack of their own, whose values stay in this thread's cache.
static void forward_rows(Thread thread, const void *context, Size index) {
    const Stack *whole = context;
    const Range rows = range_of(whole->rows, 2, index, whole->parts);
    Stack own;
    memcpy(&own, whole, offsetof(Stack, layers) + (size_t)whole->count * sizeof(Layer));
    own.rows = length_of(rows);
    own.parts = 1;
    own.at.x += rows.first * own.layers->size.inputs;
    for (Layer *layer = own.layers; layer < own.layers + own.count; layer++) {
        if (layer->at.y) layer->at.y += rows.first * layer->size.outputs;
        if (layer->at.z) layer->at.z += rows.first * layer->size.outputs;
        if (layer->at.moments) layer->at.moments += 3 * rows.first;
    }
    forward_by_layers(thread, &own);
}

static void forward(Thread thread, Stack *stack) {
    plan(thread, stack);
    if (stack->meets_often) {
        forward_by_layers(thread, stack);
        return;
    }
    stack->parts = round_up(divide_up(stack->rows, MOST_ROWS_AT_ONCE), stack->parts);
    run_tasks(thread, stack->parts, forward_rows, stack);
}

// Layer -1 stands for the stack's input.
static void backward_layer(Thread thread, const void *context, Size index) {
    const Stack *stack = ((const Turn *)context)->stack;
    const Size number = ((const Turn *)context)->layer;
    if (number < 0) {
        const Layer inputs = {.size.outputs = stack->layers->size.inputs};
        compute_dx(thread, stack->layers, stack->at.dx, part_of_layer(stack, &inputs, index));
        return;
    }
    const Layer *layer = &stack->layers[number];
    const Part part = part_of_layer(stack, layer, index);
    const bool is_last = number + 1 == stack->count;
    if (!is_last) compute_dx(thread, layer + 1, layer->dn, part);
    compute_dz(thread, layer, is_last ? stack->at.dy : layer->dn, part);
}

static void backward_rows(Thread thread, const void *context, Size index) {
    const Stack *stack = context;
    for (Size i = stack->count - 1; i >= -(stack->at.dx != NULL); i--) {
        backward_layer(thread, &(Turn){stack, i}, index);
    }
}

static void backward_weights(Thread thread, const void *context, Size index) {
    const Stack *stack = context;
    for (const Layer *layer = stack->layers; layer < stack->layers + stack->count; layer++) {
        if (layer->at.dweight) compute_weight_gradients(thread, layer, index, stack->parts);
    }
}

static void backward(Thread thread, Stack *stack) {
    plan(thread, stack);
    if (!borrow_arrays(&thread, stack, true)) return;
    if (stack->meets_often) {
        for (Size i = stack->count - 1; i >= -(stack->at.dx != NULL); i--) {
            run_tasks(thread, stack->parts, backward_layer, &(Turn){stack, i});
        }
    } else {
        run_tasks(thread, stack->parts, backward_rows, stack);
    }
    bool learns = false;
    for (Size i = 0; i < stack->count; i++) learns |= stack->layers[i].at.dweight != NULL;
    if (learns) run_tasks(thread, stack->parts, backward_weights, stack);
}

static void run_stack(Thread thread, const void *context, Size index) {
    Stack stack;
    ((const Call *)context)->run(thread, read_stack(&stack, context, index));
}

// Stacks side by side share no data, so each takes a thread, unless cutting them up ends sooner.
static void share_stacks(Thread thread, Call call) {
    const Size count = call.sizes[0];
    Size whole = 0, longest = 0, cut_up = 0;
    for (Size i = 0; count > 1 && i < count; i++) {
        Stack stack;
        read_stack(&stack, &call, i);
        const Size work = stack.rows * stack.weights;
        whole += work;
        longest = larger(longest, work);
        cut_up += work / threads_for(thread, work);
    }
    const Size side_by_side = longest * divide_up(count, thread.team);
    if (threads_for(thread, whole) > 1 && side_by_side < cut_up + cut_up / 4) {
        run_tasks(thread, count, run_stack, &call);
    } else {
        for (Size i = 0; i < count; i++) run_stack(thread, &call, i);
    }
}

static void stacks(Thread thread, const Size *sizes, void *const *buffers) {
    share_stacks(thread, (Call){sizes, buffers, forward});
}

static void stacks_backward(Thread thread, const Size *sizes, void *const *buffers) {
    share_stacks(thread, (Call){sizes, buffers, backward});
}
