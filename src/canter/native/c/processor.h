// Which instruction sets this processor and its operating system allow.
#pragma once

#include "kernels.h"

enum { NEON, AVX2, AVX512, AVX512_BF16, AMX, INSTRUCTION_SET_COUNT };

#ifdef __x86_64__
#include <cpuid.h>
#ifdef __linux__
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(_WIN32)
__declspec(dllimport) uint64_t GetEnabledXStateFeatures(void);
#endif

extern Kernel *const kernels_avx2[], *const kernels_avx512[], *const kernels_avx512_bf16[],
                                                                  *const kernels_amx[];
static Kernel *const *const tables[INSTRUCTION_SET_COUNT] = {
    NULL, kernels_avx2, kernels_avx512, kernels_avx512_bf16, kernels_amx,
};

typedef struct {
    unsigned eax, ebx, ecx, edx;
} Leaf;

static Leaf ask(unsigned leaf, unsigned subleaf) {
    Leaf answer = {0};
    __get_cpuid_count(leaf, subleaf, &answer.eax, &answer.ebx, &answer.ecx, &answer.edx);
    return answer;
}

static bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

static bool is_intel(void) { return ask(0, 0).ebx == signature_INTEL_ebx; }

// The bits are those of CPUID and XCR0 in Intel's manual. Each set needs all the earlier ones.
static bool supports(Size set) {
    if (set == NEON || !has_all(ask(1, 0).ecx, bit_FMA | bit_OSXSAVE | bit_AVX)) return false;
    unsigned saved, unused;  // The registers that the operating system saves.
    __asm__("xgetbv" : "=a"(saved), "=d"(unused) : "c"(0));
    Leaf features = ask(7, 0);
    if (!has_all(saved, 0x6) || !has_all(features.ebx, bit_AVX2)) return false;
    if (set == AVX2) return true;
    const unsigned avx512 = bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL;
    if (!has_all(saved, 0xe0) || !has_all(features.ebx, avx512)) return false;
    if (set == AVX512) return true;
    if (features.eax < 1 || !has_all(ask(7, 1).eax, 1 << 5)) return false;
    if (set == AVX512_BF16) return true;
    if (!has_all(saved, 3 << 17) || !has_all(features.edx, 1 << 22 | 1 << 24)) return false;
#ifdef __linux__
    return syscall(SYS_arch_prctl, 0x1023, 18) == 0;  // ARCH_REQ_XCOMP_PERM, for the tiles.
#elif defined(_WIN32)
    return has_all((unsigned)GetEnabledXStateFeatures(), 3 << 17);
#else
    return false;
#endif
}
#else
extern Kernel *const kernels_neon[];
static Kernel *const *const tables[INSTRUCTION_SET_COUNT] = {kernels_neon};

static bool is_intel(void) { return false; }
static bool supports(Size set) { return set == NEON; }
#endif
