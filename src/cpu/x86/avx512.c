/* avx512.c - the variant for AVX-512 with VNNI, VBMI and GFNI. ymm.h and avx2.c define the
 * same operations, and say what each one does. */
#define LANES 16
#include "cpu/x86/fetch_codes.h"

enum {
    WIDE_BIAS = 128,
    CODEBOOKS_STRIDED = true,
    BLOCK_BATCH = 4,
    PARTS = 1,
    FLOAT_ROWS = 4,
    FLOAT_BATCH = 6,
};

/* ---- Floats */

INLINE floats fused(floats a, floats b, floats c)
{
    return _mm512_fmadd_ps(a, b, c);
}

INLINE floats larger(floats a, floats b)
{
    return _mm512_max_ps(a, b);
}

INLINE floats smaller(floats a, floats b)
{
    return _mm512_min_ps(a, b);
}

INLINE ints load_int8(const uint8_t *from)
{
    return (ints)_mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i *)from));
}

INLINE ints round_to_ints(floats v)
{
    return (ints)_mm512_cvtps_epi32(v);
}

INLINE floats load_weights(weight_type type, const uint8_t *from)
{
    if (type == TYPE_F32)
        return _mm512_loadu_ps(from);
    __m256i halves = _mm256_loadu_si256((const __m256i *)from);
    return type == TYPE_F16 ? (floats)_mm512_cvtph_ps(halves)
                            : (floats)((words)_mm512_cvtepu16_epi32(halves) << 16);
}

INLINE __m128 add_lanes(floats sums[FLOAT_ROWS][PARTS])
{
    floats eights[2];
    EACH(i, 2) {
        floats a = sums[2 * i][0], b = sums[2 * i + 1][0];
        eights[i] = _mm512_shuffle_f32x4(a, b, 0x44) + _mm512_shuffle_f32x4(a, b, 0xee);
    }
    floats v = _mm512_shuffle_f32x4(eights[0], eights[1], 0x88) +
               _mm512_shuffle_f32x4(eights[0], eights[1], 0xdd);
    v += _mm512_permute_ps(v, 0x4e);
    v += _mm512_permute_ps(v, 0xb1);
    return _mm512_castps512_ps128(_mm512_permutexvar_ps((__m512i)(ints){0, 4, 8, 12}, v));
}

INLINE void add_fixed(int64_t *sums, const float *y, float route)
{
    __m256 part = _mm256_loadu_ps(y) * route;
    __mmask8 fits = _mm256_cmp_ps_mask(_mm256_andnot_ps(_mm256_set1_ps(-0.f), part),
                                       _mm256_set1_ps(0x1p20f), _CMP_LT_OQ);
    __m512i fixed = _mm512_mask_cvtps_epi64(_mm512_set1_epi64(to_fixed(NAN)), fits, part * 0x1p30f);
    _mm512_storeu_si512(sums, _mm512_add_epi64(_mm512_loadu_si512(sums), fixed));
}

/* ---- Tiles */

INLINE void transpose_fours(words *b, const __m512i rows[4])
{
    __m512i low01 = _mm512_unpacklo_epi32(rows[0], rows[1]);
    __m512i low23 = _mm512_unpacklo_epi32(rows[2], rows[3]);
    __m512i high01 = _mm512_unpackhi_epi32(rows[0], rows[1]);
    __m512i high23 = _mm512_unpackhi_epi32(rows[2], rows[3]);
    b[0] = (words)_mm512_unpacklo_epi64(low01, low23);
    b[1] = (words)_mm512_unpackhi_epi64(low01, low23);
    b[2] = (words)_mm512_unpacklo_epi64(high01, high23);
    b[3] = (words)_mm512_unpackhi_epi64(high01, high23);
}

INLINE void transpose_16(words *b, const uint8_t *from, size_t stride)
{
    __m512i rows[4];
    EACH(r, 4) {
        const uint8_t *at = from + (size_t)r * stride;
        rows[r] = _mm512_castsi128_si512(_mm_loadu_si128((const __m128i *)at));
        rows[r] =
            _mm512_inserti32x4(rows[r], _mm_loadu_si128((const __m128i *)(at + 4 * stride)), 1);
        rows[r] =
            _mm512_inserti32x4(rows[r], _mm_loadu_si128((const __m128i *)(at + 8 * stride)), 2);
        rows[r] =
            _mm512_inserti32x4(rows[r], _mm_loadu_si128((const __m128i *)(at + 12 * stride)), 3);
    }
    transpose_fours(b, rows);
}

INLINE __m512i load_two_rows(const uint8_t *first, const uint8_t *second)
{
    return _mm512_inserti64x4(_mm512_castsi256_si512(_mm256_loadu_si256((const __m256i *)first)),
                              _mm256_loadu_si256((const __m256i *)second), 1);
}

INLINE void transpose_32(words *b, const uint8_t *from, size_t stride)
{
    __m512i first[4], second[4];
    EACH(r, 4) {
        const uint8_t *at = from + (size_t)r * stride;
        __m512i upper = load_two_rows(at, at + 4 * stride);
        __m512i lower = load_two_rows(at + 8 * stride, at + 12 * stride);
        first[r] = _mm512_shuffle_i32x4(upper, lower, 0x88);
        second[r] = _mm512_shuffle_i32x4(upper, lower, 0xdd);
    }
    transpose_fours(b, first);
    transpose_fours(b + 4, second);
}

INLINE ints add_dots(ints sums, words unsigned_bytes, words signed_bytes)
{
    return (ints)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)unsigned_bytes, (__m512i)signed_bytes);
}

INLINE ints dot_pairs(words a, words b)
{
    return (ints)_mm512_madd_epi16((__m512i)a, (__m512i)b);
}

#include "cpu/x86/vnni.h"

/* ---- Fields */

INLINE words straddle(words low, words high, int bytes)
{
    return (words)_mm512_shrdv_epi32((__m512i)low, (__m512i)high, _mm512_set1_epi32(8 * bytes));
}

INLINE floats halves_to_floats(words v, int which)
{
    return _mm512_cvtph_ps(_mm512_cvtepi32_epi16((__m512i)(v >> 16 * which)));
}

/* Bit i of each byte becomes the parity of that byte's bits under byte 7 - i of `matrix`. */
INLINE words mix_bits(words v, uint64_t mixing)
{
    return (words)_mm512_gf2p8affine_epi64_epi8((__m512i)v, _mm512_set1_epi64((int64_t)mixing), 0);
}

/* Byte e of each lane becomes the lane's 8 bits from bit first + e * spacing on. */
INLINE words spread(words v, int first, int spacing)
{
    uint64_t starts = 0;
    EACH(e, 8)
        starts |= (uint64_t)((e / 4 * 32 + first + e % 4 * spacing) & 63) << 8 * e;
    return (words)_mm512_multishift_epi64_epi8(_mm512_set1_epi64((int64_t)starts), (__m512i)v);
}

INLINE __mmask64 has_bit(words v, int bit)
{
    return _mm512_test_epi8_mask((__m512i)v, (__m512i)((words){0} + BYTES(1u << bit)));
}

INLINE words bit_pairs(words v, int pair)
{
    return pair ? mix_bits(v, 0x0102000000000000ull << 2 * pair) : v & BYTES(3);
}

INLINE words add_fifth_bits(words quad, words fifths, int j)
{
    return quad | (spread(fifths, 4 * j - 4, 1) & BYTES(16));
}

INLINE words look_up_nibbles(__m128i table, words v)
{
    return (words)_mm512_permutexvar_epi8((__m512i)v, _mm512_broadcast_i32x4(table));
}

INLINE words shuffle_bytes(words v, uint32_t choice)
{
    const words lanes = {0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3};
    return (words)_mm512_shuffle_epi8((__m512i)v, (__m512i)(lanes * BYTES(4) + choice));
}

INLINE words pick_bytes(words first, words second, uint32_t choice)
{
    const words lanes = {0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3};
    __m512i from = (__m512i)(lanes * BYTES(4) + (choice & BYTES(3)));
    __mmask64 from_second = 0;
    EACH(e, 4)
        from_second |= (choice >> (8 * e + 2) & 1) * 0x1111111111111111ull << e;
    return (words)_mm512_mask_shuffle_epi8(_mm512_shuffle_epi8((__m512i)first, from), from_second,
                                           (__m512i)second, from);
}

INLINE words spread_sevens(words v)
{
    return spread(v, 0, 7);
}

INLINE words with_eighth_signs(words v)
{
    return mix_bits(v, 0x010204081020407f);
}

/* ---- Codebooks. Permutes look up 64 entries at once, one byte plane at a time. */

/* In 256 entries. Each permute leaves the indices that belong to the other. */
INLINE __m512i look_up_bytes(const uint8_t *table, words index)
{
    const __m512i *t = (const __m512i *)table;
    __asm__ volatile("" : "+r"(t)); /* or the compiler fills every register with tables */
    __mmask64 upper = _mm512_movepi8_mask((__m512i)index);
    __m512i v = _mm512_mask2_permutex2var_epi8(t[2], (__m512i)index, upper, t[3]);
    return _mm512_mask2_permutex2var_epi8(t[0], v, _knot_mask64(upper), t[1]);
}

INLINE words look_up_plane(codebook book, int plane, indices at)
{
    __m512i found[4];
    EACH(i, 1 << book.high_bits)
        found[i] = look_up_bytes(book.table->planes[plane] + 256 * (size_t)i, at.low);
    EACH(bit, book.high_bits)
        EACH(i, 1 << (book.high_bits - 1 - bit))
            found[i] =
                _mm512_mask_blend_epi8(has_bit(at.high, bit), found[2 * i], found[2 * i + 1]);
    return (words)found[0];
}

/* Six bits, two codes and then their signs, give the first weight or the second. */
#define IQ2_SIZE(code) ((code) == 0 ? 8 : (code) == 1 ? 25 : 43)
#define IQ2_BYTE(i, which) \
    (IQ2_BIAS + IQ2_SIZE((i) >> 2 * (which)&3) * ((i) >> (4 + (which)) & 1 ? -1 : 1))
#define IQ2_4(i, w) IQ2_BYTE(i, w), IQ2_BYTE((i) + 1, w), IQ2_BYTE((i) + 2, w), IQ2_BYTE((i) + 3, w)
#define IQ2_16(i, w) IQ2_4(i, w), IQ2_4((i) + 4, w), IQ2_4((i) + 8, w), IQ2_4((i) + 12, w)
#define IQ2_64(w) IQ2_16(0, w), IQ2_16(16, w), IQ2_16(32, w), IQ2_16(48, w)
static const _Alignas(64) uint8_t iq2_pairs[2][64] = {{IQ2_64(0)}, {IQ2_64(1)}};

INLINE void look_up_iq2(codebook book, words quads[QUADS], indices at, words signs)
{
    words low = look_up_plane(book, 0, at), high = look_up_plane(book, 1, at);
    EACH_HALF(h) {
        words codes = pick_bytes(low, high, h ? 0x07030602 : 0x05010400);
        EACH(pair, 2) {
            words their_signs = spread(signs, 16 * h + 2 * pair - 4, 4);
            __m512i index = _mm512_ternarylogic_epi32(
                (__m512i)their_signs, (__m512i)(codes >> 4 * pair), _mm512_set1_epi32(BYTES(15)),
                0xd8); /* low nibbles from codes */
            EACH(i, 2)
                quads[4 * h + 2 * pair + i] =
                    (words)_mm512_permutexvar_epi8(index, _mm512_load_si512(iq2_pairs[i]));
        }
    }
}

INLINE void look_up_iq3(layout form, words quads[QUADS], const indices at[2], words signs)
{
    __m128i levels = form.book.family == BOOK_IQ3_S ? SIGNED_LEVELS(form.bias, IQ3_S_LEVELS)
                                                    : SIGNED_LEVELS(form.bias, IQ3_XXS_LEVELS);
    EACH(pair, 4) {
        const uint64_t to_bits_3_and_7 = 0x0000000100000002ull << pair % 2 * 2;
        words codes = look_up_plane(form.book, pair % 2, at[pair / 2]);
        codes |= mix_bits(spread(signs, pair / 2 * 16, 4), to_bits_3_and_7);
        EACH(i, 2)
            quads[2 * pair + i] = look_up_nibbles(levels, codes >> 4 * i);
    }
}

/* The IQ1 codebook is too large for permutes. */
INLINE bool is_listed(codebook book)
{
    return book.family == BOOK_IQ1;
}

INLINE void own_look_up(layout form, words quads[QUADS], const tile_group *coded)
{
    if (has_entries_of_four(form.book))
        look_up_iq3(form, quads, coded->at, coded->signs);
    else
        look_up_iq2(form.book, quads, coded->at[0], coded->signs);
}

#include "cpu/x86/kernels.h"

const cpu_kernels cpu_kernels_avx512 = {.name = "avx512", .needs = CPU_AVX512, X86_KERNELS};
