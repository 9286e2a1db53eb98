/* The functions that a header may need. Each begins at a line that names it, and is a template for
   Python's string.Template: see source.py. */

// magnitude
/* Tests of bits, unlike isnan and isfinite, survive -ffast-math. */
static inline uint32_t ${name}_magnitude(const float *value) {
    uint32_t bits;
    memcpy(&bits, value, sizeof bits);
    return bits & 0x7fffffffu;
}

// clip
/* NaN passes through. */
static inline float ${name}_clip(float x, float low, float high) {
    const float raised = x < low ? low : x;
    return raised > high ? high : raised;
}

// tanh
/* Within 4e-7, and several times quicker than tanhf. x must be within 7.9 of 0. */
static inline float ${name}_tanh(float x) {
    const float s = x * x;
    const float above = ((1.548963552e-8f * s + 2.206694279e-5f) * s + 3.581643274e-3f) * s;
    const float below = ((8.623719292e-7f * s + 3.427984249e-4f) * s + 2.620233858e-2f) * s;
    return x * ((above + 0.1345285868f) * s + 1.0f) / ((below + 0.4678618844f) * s + 1.0f);
}

// lanes
/* Plain C works on one float at a time. GCC and Clang can keep several in each register. */
#if defined(__GNUC__) && defined(__AVX__)
typedef float ${name}_lanes __attribute__((vector_size(32)));
#elif defined(__GNUC__) && (defined(__SSE2__) || defined(__ARM_NEON))
typedef float ${name}_lanes __attribute__((vector_size(16)));
#else
typedef float ${name}_lanes;
#endif
#if (defined(__clang__) || (defined(__GNUC__) && __GNUC__ >= 8)) && !defined(__OPTIMIZE_SIZE__)
#define ${NAME}_UNROLLED _Pragma("GCC unroll 8")
#else
#define ${NAME}_UNROLLED
#endif

// dense
/* Outputs of a dense layer, in blocks of $width. A block's weights are its biases, and then a row
   for each input. */
static inline void ${name}_dense$width(float *out, size_t blocks, const float *in, size_t inputs,
        const float *weight) {
    enum { count = $width * sizeof(float) / sizeof($lanes), step = $width / count };
    for (size_t block = 0; block < blocks; block++) {
        $lanes sum[count], part;
        ${NAME}_UNROLLED for (size_t j = 0; j < count; j++, weight += step) {
            memcpy(&part, weight, sizeof part);
            sum[j] = part;
        }
        for (size_t i = 0; i < inputs; i++) {
            ${NAME}_UNROLLED for (size_t j = 0; j < count; j++, weight += step) {
                memcpy(&part, weight, sizeof part);
                sum[j] += in[i] * part;
            }
        }
        ${NAME}_UNROLLED for (size_t j = 0; j < count; j++, out += step) {
            part = sum[j];
            memcpy(out, &part, sizeof part);
        }
    }
}

// normals
/* Standard normal numbers, by SplitMix64 (Steele et al. 2014) and Box and Muller's transform. */
static inline uint64_t ${name}_normals(float *out, size_t count, uint64_t random) {
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = random += UINT64_C(0x9e3779b97f4a7c15);
        bits = (bits ^ (bits >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
        bits = (bits ^ (bits >> 27)) * UINT64_C(0x94d049bb133111eb);
        bits ^= bits >> 31;
        const float share = (float)((uint32_t)(bits >> 40) + 1u) / 16777216.0f;
        const float turn = (float)((uint32_t)bits >> 8) / 16777216.0f;
        out[i] = sqrtf(-2.0f * logf(share)) * cosf(6.2831853f * turn);
    }
    return random;
}
