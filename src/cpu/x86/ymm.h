/* ymm.h - the operations on 256 bits that the kernels are made of, in AVX2 with FMA and F16C.
 * The variant that includes it has defined fetch_entries. */
#pragma once

enum {
    CODEBOOKS_STRIDED = false, /* the order in which look_up leaves IQ2 and IQ3 */
    PARTS = 2,                 /* vectors that FLOAT_LANES take */
    FLOAT_ROWS = 2,            /* rows of a float type in registers, */
    FLOAT_BATCH = 3,           /* and inputs beside them */
};

/* ---- Floats */

INLINE floats fused(floats a, floats b, floats c)
{
    return _mm256_fmadd_ps(a, b, c);
}

/* These two give b if either is a NaN. */
INLINE floats larger(floats a, floats b)
{
    return _mm256_max_ps(a, b);
}

INLINE floats smaller(floats a, floats b)
{
    return _mm256_min_ps(a, b);
}

INLINE ints load_int8(const uint8_t *from)
{
    return (ints)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *)from));
}

INLINE ints round_to_ints(floats v)
{
    return (ints)_mm256_cvtps_epi32(v);
}

INLINE floats load_weights(weight_type type, const uint8_t *from)
{
    if (type == TYPE_F32)
        return (floats)_mm256_loadu_si256((const __m256i *)from);
    __m128i halves = _mm_loadu_si128((const __m128i *)from);
    return type == TYPE_F16 ? (floats)_mm256_cvtph_ps(halves)
                            : (floats)((words)_mm256_cvtepu16_epi32(halves) << 16);
}

/* Each row's total, added in the order of device/expert_math.h. */
INLINE __m128 add_lanes(floats sums[FLOAT_ROWS][PARTS])
{
    __m128 fours[2];
    EACH(r, 2) {
        floats eight = sums[r][0] + sums[r][1];
        fours[r] = _mm256_castps256_ps128(eight) + _mm256_extractf128_ps(eight, 1);
    }
    __m128 twos = _mm_unpacklo_ps(fours[0], fours[1]) + _mm_unpackhi_ps(fours[0], fours[1]);
    return twos + _mm_movehl_ps(twos, twos);
}

/* `accumulate` for LANES / 2 values. Adding 1.5 * 2^52 leaves the integer in a double's low bits.
 */
INLINE void add_fixed(int64_t *sums, const float *y, float route)
{
    const __m256d shift = _mm256_set1_pd(0x1.8p52);
    __m256d part = _mm256_cvtps_pd(_mm_loadu_ps(y) * route);
    __m256i fits = (__m256i)(_mm256_andnot_pd(_mm256_set1_pd(-0.), part) < 0x1p20);
    __m256i fixed = _mm256_sub_epi64((__m256i)(part * 0x1p30 + shift), (__m256i)shift);
    fixed = _mm256_blendv_epi8(_mm256_set1_epi64x(to_fixed(NAN)), fixed, fits);
    _mm256_storeu_si256((__m256i *)sums,
                        _mm256_add_epi64(_mm256_loadu_si256((const __m256i *)sums), fixed));
}

/* ---- Tiles */

/* b[i] = bytes 4i to 4i + 3 of each of LANES rows, for 16 bytes and for 32. */
INLINE void transpose_16(words *b, const uint8_t *from, size_t stride)
{
    __m256i rows[4];
    EACH(r, 4)
        rows[r] = _mm256_loadu2_m128i((const __m128i *)(from + (size_t)(r + 4) * stride),
                                      (const __m128i *)(from + (size_t)r * stride));
    __m256i low01 = _mm256_unpacklo_epi32(rows[0], rows[1]);
    __m256i low23 = _mm256_unpacklo_epi32(rows[2], rows[3]);
    __m256i high01 = _mm256_unpackhi_epi32(rows[0], rows[1]);
    __m256i high23 = _mm256_unpackhi_epi32(rows[2], rows[3]);
    b[0] = (words)_mm256_unpacklo_epi64(low01, low23);
    b[1] = (words)_mm256_unpackhi_epi64(low01, low23);
    b[2] = (words)_mm256_unpacklo_epi64(high01, high23);
    b[3] = (words)_mm256_unpackhi_epi64(high01, high23);
}

INLINE void transpose_32(words *b, const uint8_t *from, size_t stride)
{
    transpose_16(b, from, stride);
    transpose_16(b + 4, from + 16, stride);
}

/* The sum of two products of signed 16-bit values. */
INLINE ints dot_pairs(words a, words b)
{
    return (ints)_mm256_madd_epi16((__m256i)a, (__m256i)b);
}

/* ---- Fields */

/* The four bytes that start `bytes` into `low` and go on in `high`. */
INLINE words straddle(words low, words high, int bytes)
{
    return low >> 8 * bytes | high << (32 - 8 * bytes);
}

/* Of each lane's low half (0) or high half (1). */
INLINE floats halves_to_floats(words v, int which)
{
    __m256i order = _mm256_set1_epi64x(0x0d0c090805040100 + 0x0202020202020202 * which);
    __m256i packed = _mm256_permute4x64_epi64(_mm256_shuffle_epi8((__m256i)v, order), 0x08);
    return _mm256_cvtph_ps(_mm256_castsi256_si128(packed));
}

/* One of the four 2-bit fields of each byte. */
INLINE words bit_pairs(words v, int pair)
{
    return v >> 2 * pair & BYTES(3);
}

/* Byte e of each lane becomes the lane's byte named in byte e of `choice`, or 0 for 0x80. */
INLINE words shuffle_bytes(words v, uint32_t choice)
{
    const words lanes = {0, 1, 2, 3, 0, 1, 2, 3};
    return (words)_mm256_shuffle_epi8((__m256i)v, (__m256i)(lanes * BYTES(4) + choice));
}

/* The same from two vectors: bytes 4 to 7 are the second's. */
INLINE words pick_bytes(words first, words second, uint32_t choice)
{
    uint32_t from_second = (choice & BYTES(4)) << 5;
    return shuffle_bytes(first, (choice & BYTES(3)) | from_second) |
           shuffle_bytes(second, (choice & BYTES(3)) | (from_second ^ BYTES(0x80)));
}

/* Bit i of each lane's byte e, moved to the top of nibble i / 4 of byte i % 4. */
INLINE words bits_to_nibbles(words v, int e)
{
    return ((shuffle_bytes(v, BYTES(e)) & 0x88442211) + 0x00446677) & BYTES(0x88);
}

/* Adds 16 to the bytes of quad j whose bits are set in `fifths`. */
INLINE words add_fifth_bits(words quad, words fifths, int j)
{
    words tops = bits_to_nibbles(fifths, j / 2);
    return quad | ((j % 2 ? tops >> 3 : tops << 1) & BYTES(16));
}

/* By the low nibble of each byte. */
INLINE words look_up_nibbles(__m128i table, words v)
{
    return (words)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(table), (__m256i)(v & BYTES(15)));
}

/* Gives each of four fields a byte, whose other bits may be anything. The fields are `width` bits
 * wide, at most 4, and start at bit `first`. */
INLINE words spread(words v, int first, int width)
{
    words fields = v >> first & ((1u << 4 * width) - 1);
    fields |= fields << (16 - 2 * width);
    fields &= 0x00010001 * ((1u << 2 * width) - 1);
    return fields | fields << (8 - width);
}

/* The same for fields of 7 bits, from bit 0. */
INLINE words spread_sevens(words v)
{
    words halves = (words)_mm256_blend_epi16((__m256i)v, (__m256i)(v << 2), 0xaa);
    return (words)_mm256_add_epi16((__m256i)halves, (__m256i)(halves & 0xff80ff80));
}

/* Sets the top bit of each byte to the parity of the others. */
INLINE words with_eighth_signs(words v)
{
    const __m128i parity = _mm_set_epi64x(0x0080800080000080, (int64_t)0x8000008000808000);
    v &= BYTES(0x7f);
    return v | look_up_nibbles(parity, v ^ v >> 4);
}

/* ---- Codebooks */

/* Entries of four weights. A sign becomes a byte that is negative or positive, never zero: in the
 * high nibble it can only be made so the wrong way round. */
INLINE void own_look_up(layout form, words quads[QUADS], const tile_group *coded)
{
    const __m256i bias = _mm256_set1_epi8((char)form.bias);
    EACH(i, 2) {
        words entries[4];
        fetch_entries(entries, form.book, &coded->at[i]);
        EACH(pair, 2) {
            words signs = shuffle_bytes(coded->signs, BYTES(2 * i + pair));
            __m256i low = (__m256i)((signs & 0x08040201) + 0x787c7e7f);
            __m256i high = _mm256_add_epi8((__m256i)(signs & 0x80402010), _mm256_set1_epi8(-1));
            quads[4 * i + 2 * pair] =
                (words)_mm256_add_epi8(bias, _mm256_sign_epi8((__m256i)entries[2 * pair], low));
            quads[4 * i + 2 * pair + 1] = (words)_mm256_sub_epi8(
                bias, _mm256_sign_epi8((__m256i)entries[2 * pair + 1], high));
        }
    }
}
