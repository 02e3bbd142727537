/* kernels_c.c - the kernels in plain C: the reference, and what runs where no other variant can. */
#include "cpu/variants.h"
#include "device/expert_math.h"
#include "model/shape.h"

enum { BATCH = 16 }; /* inputs that share one decoding of the weights */

typedef struct {
    int8_t q[QUANT_GROUP];
    int sums[2]; /* of each half */
    float scale;
} input_group;

static void prepare(weight_type type, void *input, const float *x, int cols)
{
    if (TYPE_IS_FLOAT(type)) {
        memcpy(input, x, (size_t)cols * sizeof *x);
        return;
    }
    for (input_group *group = input; cols > 0; cols -= QUANT_GROUP, x += QUANT_GROUP, group++) {
        uint32_t peak = 0;
        for (int i = 0; i < QUANT_GROUP; i++)
            peak = MAX(peak, magnitude(x[i]));
        *group = (input_group){.scale = group_scale(peak)};
        for (int i = 0; i < QUANT_GROUP; i++) {
            group->q[i] = (int8_t)to_int8(x[i], peak);
            group->sums[i / 16] += group->q[i];
        }
    }
}

static void block_row(weight_type type, const uint8_t *row, int cols, const void *const *inputs,
                      int n, float *y)
{
    for (int g = 0; g < cols / QUANT_GROUP; g++) {
        weight_group w;
        quant_group(type, row, (size_t)g, &w);
        for (int t = 0; t < n; t++) {
            const input_group *x = (const input_group *)inputs[t] + g;
            int64_t dot = 0;
            for (int i = 0; i < QUANT_GROUP; i++)
                dot += (int64_t)w.k[i] * x->q[i];
            float group_dot = w.scale * (float)dot;
            if (w.has_min)
                group_dot = fmaf(w.min_scale,
                                 (float)(w.min[0] * x->sums[0] + w.min[1] * x->sums[1]), group_dot);
            y[t] = fmaf(group_dot, x->scale, y[t]);
        }
    }
}

static float add_lanes(float lanes[FLOAT_LANES])
{
    for (int step = FLOAT_LANES / 2; step; step /= 2)
        for (int i = 0; i < step; i++)
            lanes[i] += lanes[i + step];
    return lanes[0];
}

static void float_row(weight_type type, const uint8_t *row, int cols, const void *const *inputs,
                      int n, float *y)
{
    float lanes[BATCH][FLOAT_LANES] = {0}, w[FLOAT_LANES];
    for (int at = 0; at < cols; at += FLOAT_LANES) {
        quant_decode(type, row + type_bytes(type, (size_t)at), FLOAT_LANES, w);
        for (int t = 0; t < n; t++)
            for (int i = 0; i < FLOAT_LANES; i++)
                lanes[t][i] = fmaf(w[i], ((const float *)inputs[t])[at + i], lanes[t][i]);
    }
    for (int t = 0; t < n; t++)
        y[t] = add_lanes(lanes[t]);
}

static void matmul_part(weight_type type, const uint8_t *weights, int rows, int cols,
                        const void *const *inputs, int n, float *y, size_t y_stride,
                        const uint8_t *then)
{
    (void)then;
    for (int r = 0; r < rows; r++, weights += type_bytes(type, (size_t)cols)) {
        for (int first = 0; first < n; first += BATCH) {
            float sums[BATCH] = {0};
            int count = MIN(n - first, BATCH);
            (TYPE_IS_FLOAT(type) ? float_row : block_row)(type, weights, cols, inputs + first,
                                                          count, sums);
            for (int t = 0; t < count; t++)
                y[(size_t)(first + t) * y_stride + (size_t)r] = sums[t];
        }
    }
}

static void swiglu_all(float *h, const float *gate, const float *up, int count)
{
    for (int i = 0; i < count; i++)
        h[i] = swiglu(gate[i], up[i]);
}

static void accumulate(int64_t *sums, const float *y, float route, int count)
{
    for (int i = 0; i < count; i++)
        sums[i] += to_fixed(route * y[i]);
}

/* exp(z) by the steps of swiglu, with z held within +-87. A NaN stays one. */
static float exponential(float z)
{
    if (isnan(z))
        return z;
    z = z > -87 ? (z < 87 ? z : 87) : -87;
    float n = rintf(z * 0x1.715476p0f);
    float r = fmaf(n, -0x1.7f7d1cp-20f, fmaf(n, -0x1.62e4p-1f, z));
    float p = fmaf(fmaf(fmaf(1.f / 720, r, 1.f / 120), r, 1.f / 24), r, 1.f / 6);
    p = fmaf(fmaf(fmaf(p, r, 0.5f), r, 1), r, 1);
    return p * float_of((uint32_t)((int)n + 127) << 23);
}

static void gate_all(float *out, const float *gate, const float *x, int count)
{
    for (int i = 0; i < count; i++)
        out[i] = x[i] / (1 + exponential(-gate[i]));
}

static float exponentiate(float *x, float scale, int count)
{
    float top = -INFINITY, lanes[FLOAT_LANES] = {0};
    for (int i = 0; i < count; i++)
        top = x[i] > top ? x[i] : top;
    for (int i = 0; i < count; i++) {
        float z = scale * (x[i] - top);
        x[i] = z < NEGLIGIBLE_EXPONENT ? 0 : exponential(z);
        lanes[i % FLOAT_LANES] += x[i];
    }
    return add_lanes(lanes);
}

static float stored_value(const uint8_t *cell, kv_place head, int d)
{
    const uint8_t *values = cell + head.at;
    if (head.bits == 16)
        return f16_to_float(((const uint16_t *)values)[d]);
    uint32_t byte = head.bits == 8 ? values[d] : nibbles_as_bytes(values[d / 8 * 4 + d % 4], d & 4);
    const uint8_t *scale = cell + head.scale_at + kv_scale_bytes(head.bits, d);
    return f16_to_float(*(const uint16_t *)scale) * (float)(int8_t)byte;
}

static void load_kv(float *out, const uint8_t *const *cells, int count, kv_place head, int size)
{
    for (int i = 0; i < count; i++)
        for (int d = 0; d < size; d++)
            *out++ = stored_value(cells[i], head, d);
}

static void add_weighted(float *sums, const float *weights, size_t stride, int n,
                         const float *values, int count, int size)
{
    for (int t = 0; t < n; t++, sums += size, weights += stride)
        for (int i = 0; i < count; i++)
            for (int d = 0; d < size; d++)
                sums[d] = fmaf(weights[i], values[i * size + d], sums[d]);
}

static void sweep(float *to, const float *from, delta_update update, const float *by, float *read)
{
    enum { D = DELTA_SIZE };
    memset(read, 0, sizeof(float[2][D]));
    for (int i = 0; i < D; i++, to += D, from += D) {
        for (int j = 0; j < D; j++) {
            to[j] = fmaf(update.key[i], update.change[j], update.decay * from[j]);
            read[j] = fmaf(to[j], by[i], read[j]);
            read[D + j] = fmaf(to[j], by[D + i], read[D + j]);
        }
    }
}

const cpu_kernels cpu_kernels_c = {
    .name = "c",
    .prepare = prepare,
    .matmul_part = matmul_part,
    .swiglu = swiglu_all,
    .accumulate = accumulate,
    .gate = gate_all,
    .exponentiate = exponentiate,
    .load_kv = load_kv,
    .add_weighted = add_weighted,
    .sweep = sweep,
};
