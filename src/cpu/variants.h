/* variants.h - the kernel tables that cpu_kernels_variant chooses from. */
#pragma once
#include "cpu/kernels.h"

enum {
    CPU_AVX2 = 1,   /* with FMA and F16C */
    CPU_AVX512 = 2, /* F, BW, DQ, VL, VNNI, VBMI and VBMI2, with GFNI: Ice Lake, Zen 4 and later */
    CPU_AVX_VNNI = 4,
};

extern const cpu_kernels cpu_kernels_avx512, cpu_kernels_avx_vnni, cpu_kernels_avx2, cpu_kernels_c;

/* Below this, `exponentiate` gives 0, which keeps slow subnormals out of the sums that follow. */
enum { NEGLIGIBLE_EXPONENT = -60 };
