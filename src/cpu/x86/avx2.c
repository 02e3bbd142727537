/* avx2.c - the variant for AVX2 with FMA and F16C. */
#define LANES 8
#include "cpu/x86/fetch_codes.h"
#include "cpu/x86/ymm.h"

enum {
    WIDE_BIAS = 0,   /* of the types whose weights need all 8 bits: they stay signed */
    BLOCK_BATCH = 2, /* inputs in registers beside two tiles */
};

/* Whether look_up takes a type's indices as list_indices leaves them. */
INLINE bool is_listed(codebook book)
{
    return book.family != NO_BOOK;
}

/* Sums of two products, in 16 bits. Signed weights lend their signs to the activations. */
INLINE __m256i multiply_pairs(layout form, words quad, __m256i q)
{
    __m256i k = (__m256i)quad;
    return form.top == 255 ? _mm256_maddubs_epi16(_mm256_abs_epi8(k), _mm256_sign_epi8(q, k))
                           : _mm256_maddubs_epi16(k, q);
}

/* dots[input][tile] = the sum of k * q over group g of each input, or over its half h. Sums stay
 * in 16 bits for a run of quads as long as the type allows. */
INLINE void dot_quads(layout form, ints dots[][2], const tile_group *w, int tiles,
                      const input_group *const *x, int g, int n, int h)
{
    const int count = form.halves ? QUADS / 2 : QUADS;
    const int run = MIN(MAX(INT16_MAX / (2 * 127 * form.top), 1), count);
    __m256i pairs[BLOCK_BATCH][2];
    EACH(t, n)
        EACH(i, tiles)
            dots[t][i] = (ints){0} + (form.bias ? x[t][g].start[h] : 0);
    EACH(j, count)
        EACH(t, n) {
            __m256i q = _mm256_set1_epi32(x[t][g].quads[h * count + j]);
            EACH(i, tiles) {
                __m256i more = multiply_pairs(form, w[i].quads[h * count + j], q);
                pairs[t][i] = j % run ? _mm256_add_epi16(pairs[t][i], more) : more;
                pairs[t][i] = (__m256i)in_register((floats)pairs[t][i]);
                if (j % run == run - 1 || j == count - 1) {
                    dots[t][i] += (ints)_mm256_madd_epi16(pairs[t][i], _mm256_set1_epi16(1));
                    dots[t][i] = (ints)in_register((floats)dots[t][i]);
                }
            }
        }
}

#include "cpu/x86/kernels.h"

const cpu_kernels cpu_kernels_avx2 = {.name = "avx2", .needs = CPU_AVX2, X86_KERNELS};
