// The library's entry points, for Python and for XLA.
#define _DEFAULT_SOURCE
#include "pool.h"
#include "processor.h"
#include "xla/c_api.h"

#ifdef _WIN32
#define EXPORTED __declspec(dllexport)
#else
#define EXPORTED __attribute__((visibility("default")))
#endif

EXPORTED bool canter_supports(Size instruction_set) { return supports(instruction_set); }
EXPORTED bool canter_is_intel(void) { return is_intel(); }

// Sets the most threads that share a call, for the whole process.
EXPORTED void canter_use_threads(int threads, bool may_use_fewer) {
    backs_off = may_use_fewer;
    wanted_threads = (int)larger(1, smaller(threads, MOST_THREADS));
}

// `call` is the instruction set, the kernel, the number of buffers, and then the kernel's sizes.
// Returns false if memory ran out.
EXPORTED bool canter_run(const Size *call, void *const *buffers, bool is_shared) {
    Scratch *scratch = take_scratch();
    if (!scratch) return false;
    const Thread thread = {scratch, 0, is_shared ? take_the_lead() : 1};
    tables[call[0]][call[1]](thread, call + 3, buffers);
    if (thread.team > 1) is_led = false;
    const bool has_succeeded = !has_failed(thread);
    give_back(scratch);
    return has_succeeded;
}

// Runs one stack whose other buffers are the same from call to call. Several threads may do so.
EXPORTED bool canter_act(const Size *call, void *const *others, void *x, void *y) {
    void *buffers[call[2]];
    buffers[0] = x;
    buffers[1] = y;
    for (Size i = 2; i < call[2]; i++) buffers[i] = others[i];
    return canter_run(call, buffers, false);
}

// Acts with a Gaussian policy whose network gives the means. `out` gets [3, rows, size]: the means,
// the samples and the actions. `decoding` is [5, size]: the deviation, and an action's scale,
// offset and bounds, as in policy/actions.py. Returns false if memory ran out or a sample is NaN.
EXPORTED bool canter_act_gaussian(const Size *call, void *const *others, const float *decoding,
                                  Size rows, Size size, void *x, const float *noise, float *out) {
    bool is_sound = canter_act(call, others, x, out);
    float *samples = out + rows * size, *actions = samples + rows * size;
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

// The handler for XLA's foreign function interface. Its one attribute is the place of each input
// and output among the kernel's buffers, and then the call.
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
    const Size inputs = frame->args.size, given = inputs + frame->rets.size;
    const Size *places = ((const XLA_FFI_Array *)frame->attrs.attrs[0])->data;
    const Size *call = places + given;
    void *buffers[call[2]];
    for (Size i = 0; i < call[2]; i++) buffers[i] = NULL;
    for (Size i = 0; i < given; i++) {
        const XLA_FFI_Buffer *own = i < inputs ? frame->args.args[i] : frame->rets.rets[i - inputs];
        buffers[places[i]] = own->data;
    }
    if (canter_run(call, buffers, true)) return NULL;
    return frame->api->XLA_FFI_Error_Create(&(XLA_FFI_Error_Create_Args){
        XLA_FFI_Error_Create_Args_STRUCT_SIZE,
        NULL,
        "Out of memory in Canter's kernels.",
        XLA_FFI_Error_Code_RESOURCE_EXHAUSTED,
    });
}
