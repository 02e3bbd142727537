/* vec8.h - moving data. A thread's usual share is a vec8 of eight consecutive values. */
#pragma once
#include "gpu/lib/reduce.h"

FN void vec8_load(float out[VEC8], const float *from)
{
    float_quad low = ((const float_quad *)from)[0], high = ((const float_quad *)from)[1];
    UNROLL
    for (int i = 0; i < 4; i++) {
        out[i] = low.v[i];
        out[4 + i] = high.v[i];
    }
}

FN void vec8_store(float *to, const float v[VEC8])
{
    float_quad low = {{v[0], v[1], v[2], v[3]}}, high = {{v[4], v[5], v[6], v[7]}};
    ((float_quad *)to)[0] = low;
    ((float_quad *)to)[1] = high;
}

FN float vec8_dot(const float a[VEC8], const float b[VEC8], float sum)
{
    UNROLL
    for (int i = 0; i < VEC8; i++)
        sum = fmaf(a[i], b[i], sum);
    return sum;
}

/* The i-th of a pair of f16 or BF16. */
FN float widen_half(uint32_t pair, int i, bool bfloat)
{
    return bfloat ? float_of(i ? pair & 0xffff0000 : pair << 16)
                  : half_to_float((uint16_t)(pair >> 16 * i));
}

FN void vec8_of_halves(float out[VEC8], const void *from, bool bfloat)
{
    word_quad words = *(const word_quad *)from;
    UNROLL
    for (int i = 0; i < VEC8; i++)
        out[i] = widen_half(words.v[i / 2], i % 2, bfloat);
}

#if HAS_MMA
/* What rounding two values to this pair of f16 or BF16 has lost, as another. */
FN uint32_t pack_rests(float low, float high, uint32_t pair, bool bfloat)
{
    return pack_halves(low - widen_half(pair, 0, bfloat), high - widen_half(pair, 1, bfloat),
                       bfloat);
}
#endif

/* The vec8 at column `col` of a row of a float type or Q8_0. */
FN void vec8_of_weights(float out[VEC8], weight_type type, const uint8_t *row, int col)
{
    if (type == TYPE_BF16) {
        vec8_of_halves(out, row + 2 * col, true);
    } else if (type == TYPE_F16) {
        vec8_of_halves(out, row + 2 * col, false);
    } else if (type == TYPE_F32) {
        vec8_load(out, (const float *)row + col);
    } else {
        const uint16_t *block = (const uint16_t *)row + col / GROUP * 17;
        float scale = half_to_float(block[0]);
        UNROLL
        for (int i = 0; i < VEC8; i++)
            out[i] = scale * (float)(int8_t)(block[1 + col % GROUP / 2 + i / 2] >> i % 2 * 8);
    }
}

FN uint32_t vec8_peak(const float v[VEC8])
{
    uint32_t peak = 0;
    UNROLL
    for (int i = 0; i < VEC8; i++)
        peak = MAX(peak, magnitude(v[i]));
    return peak;
}

FN word_pair vec8_to_int8(const float v[VEC8], uint32_t peak)
{
    word_pair q = {{0, 0}};
    float factor = int8_factor(peak);
    UNROLL
    for (int i = 0; i < VEC8; i++)
        q.v[i / 4] |= (uint32_t)(scaled_to_int8(v[i], factor) & 255) << i % 4 * 8;
    return q;
}

/* Writes each form that `out` has, if `active`. Four neighbouring threads must hold one group. */
FN void vec8_publish(activation out, size_t at, const float v[VEC8], bool active)
{
    uint32_t peak = lanes_max_bits(vec8_peak(v), GROUP / VEC8);
    if (active && out.x)
        vec8_store(out.x + at, v);
    if (active && out.q) {
        *(word_pair *)(out.q + at) = vec8_to_int8(v, peak);
        if (at % GROUP == 0)
            out.scale[at / GROUP] = group_scale(peak);
    }
}

/* ---- Staging: a work-group copies runs of bytes to shared memory, from SMEM_START on. The calls
 * are smem_load_open, any number of stage, smem_load_close, and then smem_load_await as often as is
 * handy.
 */

FN void copy_by_threads(int to, const void *from, int bytes)
{
    for (int at = thread_id() * 16; at < bytes; at += thread_count() * 16)
        copy_start16(smem() + to + at, (const uint8_t *)from + at);
}

#if BULK_COPIES
#define BY_ONE_THREAD(call) (thread_id() ? (void)0 : (call))
#define smem_load_open() BY_ONE_THREAD(bulk_open())
#define smem_load(to, from, bytes, once) BY_ONE_THREAD(bulk_copy(smem() + (to), from, bytes, once))
#define smem_load_close() BY_ONE_THREAD(bulk_close())
#define smem_load_await() (BY_ONE_THREAD(bulk_await()), barrier())
#else
#define smem_load_open() ((void)0)
#define smem_load(to, from, bytes, once) copy_by_threads(to, from, bytes)
#define smem_load_close() copies_commit()
#define smem_load_await() \
    do {                  \
        copies_await(0);  \
        barrier();        \
    } while (0)
#endif

FN int smem_at(int to, const void *from)
{
    return to + (int)((uintptr_t)from % LINE);
}

/* Copies weights to offset `to`, which has SMEM_COPY_BYTES. The first lands at smem_at. */
FN void stage(int to, const void *from, int bytes)
{
    unsigned lead = (uintptr_t)from % LINE;
    smem_load(to, (const uint8_t *)from - lead, (int)ROUND_UP(lead + (unsigned)bytes, LINE), true);
}

/* Asks the cache for weights that will be read in place. */
FN void prefetch_all(const uint8_t *from, int bytes)
{
#if BULK_COPIES
    unsigned lead = (uintptr_t)from % 16;
    BY_ONE_THREAD(bulk_prefetch(from - lead, (int)ROUND_UP(lead + (unsigned)bytes, 16)));
#else
    for (int at = thread_id() * LINE; at < bytes; at += thread_count() * LINE)
        prefetch(from + at);
#endif
}

/* As `deliver`, in two steps, so that the gains can be on their way while y is computed. */
typedef struct {
    float gains[MAX_HC];
    float *to;
} address;

FN address address_of(const destination *out, int row, int step, int d)
{
    address at = {{1, 1, 1, 1}, NULL};
    if (out->n_hc && out->gain) {
        UNROLL
        for (int c = 0; c < MAX_HC; c++)
            at.gains[c] = out->gain[row * out->n_hc + MIN(c, out->n_hc - 1)];
    }
    at.to = out->to + (size_t)(row * MAX(out->n_hc, 1)) * step + d;
    return at;
}

FN void send(const destination *out, address at, int step, float y)
{
    if (!out->n_hc)
        *at.to = out->scale * y;
    UNROLL
    for (int c = 0; c < MAX_HC; c++)
        if (c < out->n_hc)
            add_once(at.to + c * step, at.gains[c] * out->scale * y);
}

FN const dense_matmul *product_of_group(const gemv_args *a)
{
    int part = 0;
    UNROLL
    for (int i = 1; i < MAX_MATMULS; i++)
        part += i < a->count && group_x() >= a->parts[i].first_group;
    return &a->parts[part];
}
