// The library's entry points, for Python and for XLA, and the kernels' threads and scratch memory.
#define _DEFAULT_SOURCE
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "kernels.h"
#include "processor.h"
#include "xla/c_api.h"

#ifdef _WIN32
#define EXPORTED __declspec(dllexport)
__declspec(dllimport) int SwitchToThread(void);
#define sched_yield SwitchToThread
#else
#include <sched.h>
#define EXPORTED __attribute__((visibility("default")))
#endif

static void *allocate(size_t bytes) {
    void *memory = malloc(bytes);
    if (memory) return memory;
    fputs("Canter's kernels ran out of memory. Use smaller batches, or --no-kernels.\n", stderr);
    abort();
}

// Scratch memory is kept for the next call, since fresh pages from the system cost more than a
// small layer. There are a few spare blocks for each power of two, up to 16 MB.
enum { LARGEST_KEPT_CLASS = 22, SPARES = 16, LINE = 64 };

typedef struct {
    void *memory;
    int size_class;
} Header;

static _Atomic(float *) spares[LARGEST_KEPT_CLASS + 1][SPARES];

float *borrow(Size floats) {
#ifdef __SANITIZE_ADDRESS__
    return allocate((size_t)floats * sizeof(float));  // Exact, so that any overrun is seen.
#endif
    int size_class = 64 - __builtin_clzll((uint64_t)larger(floats, 1024) - 1);
    for (int i = 0; i < SPARES && size_class <= LARGEST_KEPT_CLASS; i++) {
        _Atomic(float *) *place = &spares[size_class][i];
        float *spare = atomic_load(place) ? atomic_exchange(place, NULL) : NULL;
        if (spare) return spare;
    }
    char *memory = allocate((sizeof(float) << size_class) + 2 * LINE);
    void *scratch = memory + 2 * LINE - (uintptr_t)memory % LINE;
    ((Header *)scratch)[-1] = (Header){memory, size_class};
    return scratch;
}

void give_back(float *scratch) {
#ifdef __SANITIZE_ADDRESS__
    free(scratch);
    return;
#endif
    if (!scratch) return;
    Header header = ((Header *)(void *)scratch)[-1];
    for (int i = 0; i < SPARES && header.size_class <= LARGEST_KEPT_CLASS; i++) {
        _Atomic(float *) *place = &spares[header.size_class][i];
        float *empty = NULL;
        if (!atomic_load(place) && atomic_compare_exchange_strong(place, &empty, scratch)) return;
    }
    free(header.memory);
}

struct Threads {
    const XLA_FFI_Api *api;
    XLA_FFI_ExecutionContext *context;
};

static bool succeeded(Threads *threads, XLA_FFI_Error *error) {
    XLA_FFI_Error_Destroy_Args arguments = {XLA_FFI_Error_Destroy_Args_STRUCT_SIZE, NULL, error};
    if (error) threads->api->XLA_FFI_Error_Destroy(&arguments);
    return !error;
}

Size thread_count(Threads *threads) {
    if (!threads) return 1;
    Size count = 1;
    XLA_FFI_ThreadPool_NumThreads_Args arguments = {
        XLA_FFI_ThreadPool_NumThreads_Args_STRUCT_SIZE,
        NULL,
        threads->context,
        &count,
    };
    return succeeded(threads, threads->api->XLA_FFI_ThreadPool_NumThreads(&arguments)) ? count : 1;
}

// The caller takes tasks too, and waits only for those that have begun. So a busy pool cannot
// deadlock it. A helper may start after the caller has left, so the last to leave frees this.
typedef struct {
    void (*task)(void *context, Size index);
    void *context;
    Size count;
    _Atomic Size begun, ended, users;
} Tasks;

static void take_tasks(Tasks *tasks) {
    for (Size index; (index = tasks->begun++) < tasks->count; tasks->ended++) {
        tasks->task(tasks->context, index);
    }
}

static void help(void *shared) {
    Tasks *tasks = shared;
    take_tasks(tasks);
    if (--tasks->users == 0) free(tasks);
}

void run_tasks(Threads *threads, Size count, void (*task)(void *, Size), void *context) {
    Size helpers = count > 1 ? smaller(count, thread_count(threads)) - 1 : 0;
    if (helpers < 1) {
        for (Size index = 0; index < count; index++) task(context, index);
        return;
    }
    Tasks *tasks = allocate(sizeof *tasks);
    *tasks = (Tasks){task, context, count, 0, 0, helpers + 1};
    XLA_FFI_ThreadPool_Schedule_Args arguments = {
        XLA_FFI_ThreadPool_Schedule_Args_STRUCT_SIZE, NULL, threads->context, help, tasks,
    };
    for (Size i = 0; i < helpers; i++) {
        if (!succeeded(threads, threads->api->XLA_FFI_ThreadPool_Schedule(&arguments))) {
            tasks->users--;
        }
    }
    take_tasks(tasks);
    while (tasks->ended < count) sched_yield();
    if (--tasks->users == 0) free(tasks);
}

EXPORTED bool canter_supports(Size instruction_set) { return supports(instruction_set); }
EXPORTED bool canter_is_intel(void) { return is_intel(); }

// `call` is the instruction set, the kernel, and then the kernel's sizes.
EXPORTED void canter_run(const Size *call, void *const *buffers) {
    tables[call[0]][call[1]](call + 2, buffers, NULL);
}

// Runs a NETWORK whose other buffers are the same from call to call. Several threads may do so.
EXPORTED void canter_act(const Size *call, void *const *weights, void *x, void *y) {
    void *buffers[4 + 2 * call[2]];
    buffers[0] = x;
    buffers[1] = y;
    for (Size i = 0; i < 2 + 2 * call[2]; i++) buffers[2 + i] = weights[i];
    canter_run(call, buffers);
}

// Acts with a Gaussian policy whose network gives the means. `out` gets [3, rows, size]: the means,
// the samples and the actions. `decoding` is [5, size]: the deviation, and an action's scale,
// offset and bounds, as in policy/actions.py. Returns false if a sample is NaN.
EXPORTED bool canter_act_gaussian(const Size *call, void *const *weights, const float *decoding,
                                  Size rows, Size size, void *x, const float *noise, float *out) {
    canter_act(call, weights, x, out);
    float *samples = out + rows * size, *actions = samples + rows * size;
    bool is_sound = true;
    for (Size i = 0; i < rows * size; i++) {
        const float *own = decoding + i % size;
        samples[i] = out[i] + own[0] * noise[i];
        is_sound &= !__builtin_isnan(samples[i]);
        float action = samples[i] * own[size] + own[2 * size];
        float low = own[3 * size], high = own[4 * size];
        actions[i] = action < low ? low : action > high ? high : action;
    }
    return is_sound;
}

static void *data_of(const XLA_FFI_Buffer *buffer) {
    for (Size axis = 0; axis < buffer->rank; axis++) {
        if (buffer->dims[axis] == 0) return NULL;
    }
    return buffer->data;
}

// The handler for XLA's foreign function interface. Its one attribute is `call`.
EXPORTED XLA_FFI_Error *canter_handle(XLA_FFI_CallFrame *frame) {
    XLA_FFI_Extension_Base *extension = frame->extension_start;
    if (extension && extension->type == XLA_FFI_Extension_Metadata) {
        XLA_FFI_Metadata *metadata = ((XLA_FFI_Metadata_Extension *)extension)->metadata;
        metadata->api_version = (XLA_FFI_Api_Version){
            XLA_FFI_Api_Version_STRUCT_SIZE,
            NULL,
            XLA_FFI_API_MAJOR,
            XLA_FFI_API_MINOR,
        };
        metadata->traits = 0;
        return NULL;
    }
    const Size *call = ((const XLA_FFI_Array *)frame->attrs.attrs[0])->data;
    const Size inputs = frame->args.size, outputs = frame->rets.size;
    void *buffers[inputs + outputs];
    for (Size i = 0; i < inputs; i++) buffers[i] = data_of(frame->args.args[i]);
    for (Size i = 0; i < outputs; i++) buffers[inputs + i] = data_of(frame->rets.rets[i]);
    tables[call[0]][call[1]](call + 2, buffers, &(Threads){frame->api, frame->ctx});
    return NULL;
}
