/* avx_vnni.c - the variant for AVX2 with AVX-VNNI: Intel's processors from Alder Lake on, which
 * lack AVX-512 and, unlike older ones and AMD's, gather quickly. */
#define LANES 8
#include "cpu/x86/vectors.h"

enum { WIDE_BIAS = 128, BLOCK_BATCH = 4 };

/* Gathers take indices as they are. */
#define is_listed(book) false
#define list_indices(book, at) ((void)0)

INLINE void fetch_entries(words entries[4], codebook book, const indices *at)
{
    words high = high_bits_of(book, *at);
    words halves[2] = {(at->low & 0x00ff00ff) | (high << 8 & 0xff00ff00),
                       (at->low >> 8 & 0x00ff00ff) | (high & 0xff00ff00)};
    EACH(e, 4) {
        words index =
            !book.high_bits ? at->low >> 8 * e & 0xff : halves[e % 2] >> e / 2 * 16 & 0xffff;
        entries[e] =
            (words)_mm256_i32gather_epi32((const int *)book.table->entries, (__m256i)index, 4);
    }
}

INLINE ints add_dots(ints sums, words unsigned_bytes, words signed_bytes)
{
    return (ints)_mm256_dpbusd_avx_epi32((__m256i)sums, (__m256i)unsigned_bytes,
                                         (__m256i)signed_bytes);
}

#include "cpu/x86/vnni.h"
#include "cpu/x86/ymm.h"

#include "cpu/x86/kernels.h"

const cpu_kernels cpu_kernels_avx_vnni = {
    .name = "avx-vnni", .needs = CPU_AVX2 | CPU_AVX_VNNI, X86_KERNELS};
