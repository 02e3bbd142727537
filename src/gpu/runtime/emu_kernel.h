/* emu_kernel.h - the primitives of lib/portable.h in plain C, on fibres (emu_fibres.h). */
#pragma once
#include <math.h>

#include "format/half.h"
#include "gpu/features.h"
#include "gpu/runtime/emu_fibres.h"

#define FN static inline __attribute__((unused))
#define UNROLL
#define ROLLED
#define BULK_COPIES 0
#define COMPILES(needs) COVERS(EMU_FEATURES(LANES), needs)

#define KERNEL(name, args_type, threads, groups_at_once)                                \
    static void name##_body(const args_type *a, uint64_t *stamp);                       \
    static void name##_entry(const void *args, uint64_t *stamp)                         \
    {                                                                                   \
        name##_body(args, stamp);                                                       \
    }                                                                                   \
    const emu_kernel kernel_##name = {#name, name##_entry, sizeof(args_type), threads}; \
    static void name##_body(const args_type *a, uint64_t *stamp)

/* Shared memory starts each work-group full of NaNs. */
#define SMEM(type, name)    \
    static char name##_key; \
    type *const name = emu_declare_smem(&name##_key, sizeof(type))

#define smem() (emu.in_smem + 0)
#define thread_id() (emu.thread + 0)
#define thread_count() (emu.threads + 0)
#define group_x() (emu.group[0] + 0)
#define group_y() (emu.group[1] + 0)
#define group_z() (emu.group[2] + 0)
#define groups_x() (emu.groups[0] + 0)
#define barrier() emu_barrier(__LINE__)
#define barrier_anywhere barrier
#define sub_group_barrier() ((void)shuffle_bits(0, 0))

#define count_bits __builtin_popcount
#define half_to_float f16_to_float
#define float_to_half float_to_f16
#define atomic_add(to, value) __atomic_fetch_add(to, value, __ATOMIC_RELAXED)
#define atomic_add64(to, value) (*(to) += (value))
#define add_once(to, value) (*(to) += (value))
#define fence_system() ((void)0)
#define await_previous_kernel() ((void)0)
#define start_next_kernel() ((void)0)
#define prefetch(address) ((void)(address))
#define load_acquire(flag) (emu_yield(), __atomic_load_n(flag, __ATOMIC_ACQUIRE))
#define store_release(flag, value) __atomic_store_n(flag, value, __ATOMIC_RELEASE)

#define copy_start16(in_smem, from) emu_copy_start(in_smem, from, 16)
#define copy_start4(in_smem, from) emu_copy_start(in_smem, from, 4)
#define copies_commit emu_copies_commit
#define copies_await emu_copies_await

FN uint32_t shuffle_bits(uint32_t value, int lane)
{
    return emu_exchange(&value, 1)[lane].words[0];
}

FN uint32_t shuffle_xor_bits(uint32_t value, int mask)
{
    return shuffle_bits(value, emu.thread % LANES ^ mask);
}

FN uint32_t funnel_right(uint32_t low, uint32_t high, int shift)
{
    return (uint32_t)(((uint64_t)high << 32 | low) >> (shift & 31));
}

FN int dot4(uint32_t a, uint32_t b, int sum)
{
    for (int i = 0; i < 32; i += 8)
        sum += (int8_t)(a >> i) * (int8_t)(b >> i);
    return sum;
}

FN uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t selector)
{
    uint32_t picked = 0;
    for (int i = 0; i < 4; i++) /* a selector above 7 would shift too far, and be caught */
        picked |= (uint32_t)(((uint64_t)high << 32 | low) >> 8 * (selector >> 4 * i & 15) & 255)
                  << 8 * i;
    return picked;
}

FN uint32_t byte_signs(uint32_t word)
{
    return (word >> 7 & 0x01010101) * 255;
}

FN uint64_t clock_ns(void)
{
    return emu_clock_ns();
}

FN void tile_load(uint32_t tile[4], const uint8_t *in_smem, int pitch)
{
    int lane = emu.thread % LANES;
    for (int i = 0; i < 4; i++)
        tile[i] = *(const uint32_t *)(in_smem + (lane / 4 + i % 2 * 8) * pitch + i / 2 * 16 +
                                      lane % 4 * 4);
}

FN void tile_load_two(uint32_t tiles[4], const uint8_t *in_smem, int pitch)
{
    uint32_t tile[4];
    tile_load(tile, in_smem, pitch);
    for (int i = 0; i < 4; i++)
        tiles[i] = tile[i % 2 * 2 + i / 2];
}

FN void tile_load_swizzled(uint32_t tiles[4], const uint8_t *in_smem, int piece)
{
    int lane = emu.thread % LANES;
    for (int i = 0; i < 4; i++)
        tiles[i] = ((const uint32_t *)in_smem)[(lane / 4 + i / 2 * 8) * 32 +
                                               ((piece + i % 2) ^ lane / 4) * 4 + lane % 4];
}

/* Calls `pair` with each two words that meet in this lane's output i. Every lane has given `all`
 * its four words of a and two of b. */
#define EACH_PAIR(all, pair)                                                                  \
    const emu_lane *rows = (all) + emu.thread % LANES / 4 * 4;                                \
    const emu_lane *cols = (all) + emu.thread % 4 * 8;                                        \
    _Pragma("GCC unroll 32") for (int n = 0, i = 0, k = 0; n < 32; n++, i = n % 4, k = n / 4) \
        pair(&rows[k % 4].words[i / 2 + k / 4 * 2], &cols[i % 2 * 4 + k % 4].words[4 + k / 4])

enum { LANE_WORDS = 6 };

/* As dot4 over so many words, in a form that compilers turn into vector instructions. */
FN int dot_words(const uint32_t *a, const uint32_t *b, int words, int sum)
{
    for (int i = 0; i < 4 * words; i++)
        sum += ((const int8_t *)a)[i] * ((const int8_t *)b)[i];
    return sum;
}

FN void mma_int8(int out[4], const uint32_t a[4], uint32_t b0, uint32_t b1, int start)
{
    const uint32_t mine[LANE_WORDS] = {a[0], a[1], a[2], a[3], b0, b1};
    const emu_lane *all = emu_exchange(mine, LANE_WORDS);
    uint32_t row_words[2][8], col_words[2][8];
#define GATHER(x, y) row_words[i / 2][k] = *(x), col_words[i % 2][k] = *(y)
    EACH_PAIR(all, GATHER);
    for (int i = 0; i < 4; i++)
        out[i] = dot_words(row_words[i / 2], col_words[i % 2], 8, start);
}

FN void mma_int8_half(int out[4], uint32_t a0, uint32_t a1, uint32_t b, int start)
{
    mma_int8(out, (const uint32_t[]){a0, a1, 0, 0}, b, 0, start);
}

FN float half_of(weight_type type, uint32_t word, bool high)
{
    if (type == TYPE_F32)
        return high ? 0 : float_of(word & ~0x1fffu);
    uint16_t half = (uint16_t)(high ? word >> 16 : word);
    return type == TYPE_F16 ? f16_to_float(half) : bf16_to_float(half);
}

FN float dot2(const uint32_t *x, const uint32_t *y)
{
    return float_of(*x) * float_of(*y) + float_of(x[LANE_WORDS]) * float_of(y[LANE_WORDS]);
}

/* A lane widens its words before it shares them: the low halves, and then the high ones. */
FN void mma_float(weight_type type, float sum[restrict 4], const uint32_t a[4], uint32_t b0,
                  uint32_t b1)
{
    uint32_t mine[LANE_WORDS] = {a[0], a[1], a[2], a[3], b0, b1}, wide[2 * LANE_WORDS];
    for (int i = 0; i < 2 * LANE_WORDS; i++)
        wide[i] = bits_of(half_of(type, mine[i % LANE_WORDS], i >= LANE_WORDS));
    const emu_lane *all = emu_exchange(wide, 2 * LANE_WORDS);
#define ADD_FLOATS(x, y) sum[i] += dot2(x, y)
    EACH_PAIR(all, ADD_FLOATS);
}

FN void tile_load_transposed(uint32_t tile[4], const uint8_t *in_smem, int pitch)
{
    int lane = emu.thread % LANES;
    for (int i = 0; i < 4; i++) {
        const uint8_t *at =
            in_smem + (i % 2 * 8 + lane % 4 * 2) * pitch + i / 2 * 16 + lane / 4 * 2;
        tile[i] = *(const uint16_t *)at | (uint32_t) * (const uint16_t *)(at + pitch) << 16;
    }
}

FN uint32_t narrow(float x, bool bfloat)
{
    if (!bfloat)
        return float_to_f16(x);
    return isnan(x) ? 0x7fff : (bits_of(x) + 0x7fff + (bits_of(x) >> 16 & 1)) >> 16;
}

FN uint32_t pack_halves(float low, float high, bool bfloat)
{
    return narrow(low, bfloat) | narrow(high, bfloat) << 16;
}
#define pack_halves pack_halves

#if SQUARE_FORM == SQUARE_RDNA3 || SQUARE_FORM == SQUARE_RDNA4
/* ---- AMD's WMMA, for 32 neighbouring lanes. Lane l gives row l % 16 of A and that column of B: on
 * RDNA 3 all of it, and on RDNA 4 a half. Its sums are in column l % 16. */

enum { WMMA_SHARERS = SQUARE_FORM == SQUARE_RDNA4 ? 2 : 1 };

FN int wmma_row(int i)
{
    int upper = emu.thread % 32 / 16;
    return SQUARE_FORM == SQUARE_RDNA4 ? 8 * upper + i : 2 * i + upper;
}

/* Returns the 32 lanes' words: `count` of A, and then as many of B. */
FN const emu_lane *wmma_exchange(const uint32_t *a, const uint32_t *b, int count)
{
    emu_lane mine;
    for (int k = 0; k < count; k++) {
        mine.words[k] = a[k];
        mine.words[count + k] = b[k];
    }
    return emu_exchange(mine.words, 2 * count) + emu.thread % LANES / 32 * 32;
}

/* Calls `pair` with each two words that meet in this lane's sums[i]. */
#define EACH_WMMA_PAIR(line_words, pair)                                           \
    enum { COUNT = (line_words) / WMMA_SHARERS };                                  \
    const emu_lane *all = wmma_exchange(a, b, COUNT);                              \
    for (int n = 0, i = 0, k = 0; n < 8 * (line_words); n++, i = n % 8, k = n / 8) \
    pair(all[k / COUNT * 16 + wmma_row(i)].words[k % COUNT],                       \
         all[k / COUNT * 16 + emu.thread % 16].words[COUNT + k % COUNT])

FN void wmma_int8(int sums[8], const uint32_t *a, const uint32_t *b)
{
    uint32_t row_words[8][4], col_words[4];
#define GATHER_WMMA(x, y) row_words[i][k] = (x), col_words[k] = (y)
    EACH_WMMA_PAIR(4, GATHER_WMMA);
    for (int i = 0; i < 8; i++)
        sums[i] = dot_words(row_words[i], col_words, 4, sums[i]);
}

FN void wmma_f16(float sums[8], const uint32_t *a, const uint32_t *b)
{
#define ADD_WMMA_HALVES(x, y)                                      \
    sums[i] += half_of(TYPE_F16, x, 0) * half_of(TYPE_F16, y, 0) + \
               half_of(TYPE_F16, x, 1) * half_of(TYPE_F16, y, 1)
    EACH_WMMA_PAIR(8, ADD_WMMA_HALVES);
}
#endif
