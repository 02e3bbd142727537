#include "cpu/variants.h"

#include <string.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

/* Best first. */
static const cpu_kernels *const variants[] = {
#ifdef __x86_64__
    &cpu_kernels_avx512, &cpu_kernels_avx_vnni,
    &cpu_kernels_avx2,
#endif
    &cpu_kernels_c,      NULL,
};

static unsigned features(void)
{
#ifdef __x86_64__
#define HAS(feature) __builtin_cpu_supports(feature)
    bool avx2 = HAS("avx2") && HAS("fma");
    bool avx512 = HAS("avx512bw") && HAS("avx512dq") && HAS("avx512vl") && HAS("avx512vnni") &&
                  HAS("avx512vbmi") && HAS("avx512vbmi2") && HAS("gfni");
    unsigned a, b, c, d; /* older compilers have no name for this one */
    bool avx_vnni = __get_cpuid_count(7, 1, &a, &b, &c, &d) && a & bit_AVXVNNI;
    return (avx2 ? CPU_AVX2 : 0) | (avx512 ? CPU_AVX512 : 0) | (avx_vnni ? CPU_AVX_VNNI : 0);
#else
    return 0;
#endif
}

const cpu_kernels *cpu_kernels_variant(int index)
{
    for (size_t i = 0; variants[i]; i++)
        if (!(variants[i]->needs & ~features()) && index-- == 0)
            return variants[i];
    return NULL;
}

const cpu_kernels *cpu_kernels_named(const char *name, error *err)
{
    const cpu_kernels *kernels;
    for (int i = 0; (kernels = cpu_kernels_variant(i)); i++)
        if (!name || !strcmp(name, "auto") || !strcmp(name, kernels->name))
            return kernels;
    error_write(err, "this CPU cannot run the %s kernels", name);
    return NULL;
}
