/* strips.h - moving data. A thread's usual share is a strip of eight consecutive values. */
#pragma once
#include "gpu/kernels/teams.h"

FN void strip_load(float out[STRIP], const float *from)
{
    float_quad low = ((const float_quad *)from)[0], high = ((const float_quad *)from)[1];
    UNROLL
    for (int i = 0; i < 4; i++) {
        out[i] = low.v[i];
        out[4 + i] = high.v[i];
    }
}

FN void strip_store(float *to, const float v[STRIP])
{
    float_quad low = {{v[0], v[1], v[2], v[3]}}, high = {{v[4], v[5], v[6], v[7]}};
    ((float_quad *)to)[0] = low;
    ((float_quad *)to)[1] = high;
}

FN float strip_dot(const float a[STRIP], const float b[STRIP], float sum)
{
    UNROLL
    for (int i = 0; i < STRIP; i++)
        sum = fmaf(a[i], b[i], sum);
    return sum;
}

/* The i-th of a pair of f16 or BF16. */
FN float widen_half(uint32_t pair, int i, bool bfloat)
{
    return bfloat ? float_of(i ? pair & 0xffff0000 : pair << 16)
                  : half_to_float((uint16_t)(pair >> 16 * i));
}

FN void strip_of_halves(float out[STRIP], const void *from, bool bfloat)
{
    word_quad words = *(const word_quad *)from;
    UNROLL
    for (int i = 0; i < STRIP; i++)
        out[i] = widen_half(words.v[i / 2], i % 2, bfloat);
}

#if MATRIX_TILES
/* What rounding two values to this pair of f16 or BF16 has lost, as another. */
FN uint32_t pack_rests(float low, float high, uint32_t pair, bool bfloat)
{
    return pack_halves(low - widen_half(pair, 0, bfloat), high - widen_half(pair, 1, bfloat),
                       bfloat);
}
#endif

/* The strip at column `col` of a row of a float type or Q8_0. */
FN void strip_of_weights(float out[STRIP], weight_type type, const uint8_t *row, int col)
{
    if (type == TYPE_BF16) {
        strip_of_halves(out, row + 2 * col, true);
    } else if (type == TYPE_F16) {
        strip_of_halves(out, row + 2 * col, false);
    } else if (type == TYPE_F32) {
        strip_load(out, (const float *)row + col);
    } else {
        const uint16_t *block = (const uint16_t *)row + col / GROUP * 17;
        float scale = half_to_float(block[0]);
        UNROLL
        for (int i = 0; i < STRIP; i++)
            out[i] = scale * (float)(int8_t)(block[1 + col % GROUP / 2 + i / 2] >> i % 2 * 8);
    }
}

FN uint32_t strip_peak(const float v[STRIP])
{
    uint32_t peak = 0;
    UNROLL
    for (int i = 0; i < STRIP; i++)
        peak = MAX(peak, magnitude(v[i]));
    return peak;
}

FN word_pair strip_to_int8(const float v[STRIP], uint32_t peak)
{
    word_pair q = {{0, 0}};
    float factor = int8_factor(peak);
    UNROLL
    for (int i = 0; i < STRIP; i++)
        q.v[i / 4] |= (uint32_t)(scaled_to_int8(v[i], factor) & 255) << i % 4 * 8;
    return q;
}

/* Writes each form that `out` has, if `active`. Four neighbouring threads must hold one group. */
FN void strip_publish(activation out, size_t at, const float v[STRIP], bool active)
{
    uint32_t peak = team_max_bits(strip_peak(v), GROUP / STRIP);
    if (active && out.x)
        strip_store(out.x + at, v);
    if (active && out.q) {
        *(word_pair *)(out.q + at) = strip_to_int8(v, peak);
        if (at % GROUP == 0)
            out.scale[at / GROUP] = group_scale(peak);
    }
}

/* ---- Staging: a work-group copies runs of bytes to local memory, from STAGE_START on. The calls
 * are staging_open, any number of stage, staging_close, and then await_staged as often as is handy.
 */

FN void copy_by_threads(int to, const void *from, int bytes)
{
    for (int at = thread_id() * 16; at < bytes; at += thread_count() * 16)
        copy_start16(local_memory() + to + at, (const uint8_t *)from + at);
}

#if BULK_COPIES
#define BY_ONE_THREAD(call) (thread_id() ? (void)0 : (call))
#define staging_open() BY_ONE_THREAD(bulk_open())
#define staging_copy(to, from, bytes, once) \
    BY_ONE_THREAD(bulk_copy(local_memory() + (to), from, bytes, once))
#define staging_close() BY_ONE_THREAD(bulk_close())
#define await_staged() (BY_ONE_THREAD(bulk_await()), barrier())
#else
#define staging_open() ((void)0)
#define staging_copy(to, from, bytes, once) copy_by_threads(to, from, bytes)
#define staging_close() copies_commit()
#define await_staged()   \
    do {                 \
        copies_await(0); \
        barrier();       \
    } while (0)
#endif

FN int staged_at(int to, const void *from)
{
    return to + (int)((uintptr_t)from % LINE);
}

/* Copies weights to offset `to`, which has STAGED_BYTES. The first lands at staged_at. */
FN void stage(int to, const void *from, int bytes)
{
    unsigned lead = (uintptr_t)from % LINE;
    staging_copy(to, (const uint8_t *)from - lead, (int)ROUND_UP(lead + (unsigned)bytes, LINE),
                 true);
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
    float gains[MAX_STREAMS];
    float *to;
} address;

FN address address_of(const destination *out, int row, int step, int d)
{
    address at = {{1, 1, 1, 1}, NULL};
    if (out->streams && out->gain) {
        UNROLL
        for (int c = 0; c < MAX_STREAMS; c++)
            at.gains[c] = out->gain[row * out->streams + MIN(c, out->streams - 1)];
    }
    at.to = out->to + (size_t)(row * MAX(out->streams, 1)) * step + d;
    return at;
}

FN void send(const destination *out, address at, int step, float y)
{
    if (!out->streams)
        *at.to = out->scale * y;
    UNROLL
    for (int c = 0; c < MAX_STREAMS; c++)
        if (c < out->streams)
            add_once(at.to + c * step, at.gains[c] * out->scale * y);
}

FN const dense_product *product_of_group(const project_args *a)
{
    int part = 0;
    UNROLL
    for (int i = 1; i < MAX_PRODUCTS; i++)
        part += i < a->count && group_x() >= a->parts[i].first_group;
    return &a->parts[part];
}
