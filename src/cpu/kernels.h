/* kernels.h - the CPU's inner loops, one table per instruction set.
 *
 * Every variant gives the bits of the plain C one, which follows device/expert_math.h. */
#pragma once
#include "base/error.h"
#include "device/kv_math.h"
#include "format/quant.h"

enum { KV_AHEAD = 32 };

/* An update of a delta net's matrix: S[i][j] = decay * S[i][j] + key[i] * change[j]. */
typedef struct {
    float decay;
    const float *key, *change;
} delta_update;

typedef struct cpu_kernels {
    const char *name;
    unsigned needs; /* CPU features */

    /* Puts `cols` activations in the form that `matmul_part` wants for weights of `type`.
     * `input` has cpu_input_bytes(cols) bytes and is aligned to 64. The form for a float type
     * is the floats themselves, so those need no preparing. */
    void (*prepare)(weight_type type, void *input, const float *x, int cols);

    /* y[t * y_stride + r] = row r of `weights` times inputs[t], for r < rows and t < n. Any rows
     * and n will do; cols is a multiple of 32 and of the type's block. Multiples of 16 rows are
     * fastest. Nothing is read outside the weights. `then` is NULL, or the weights that the
     * caller takes next, which may be prefetched. */
    void (*matmul_part)(weight_type type, const uint8_t *weights, int rows, int cols,
                        const void *const *inputs, int n, float *y, size_t y_stride,
                        const uint8_t *then);

    /* h[i] = swiglu(gate[i], up[i]). h may be gate. */
    void (*swiglu)(float *h, const float *gate, const float *up, int count);

    /* sums[i] += to_fixed(route * y[i]). */
    void (*accumulate)(int64_t *sums, const float *y, float route, int count);

    /* ---- The rest serves the CPU device alone. */

    /* out[i] = sigmoid(gate[i]) * x[i]. out may be either input. */
    void (*gate)(float *out, const float *gate, const float *x, int count);

    /* x[i] = exp(scale * (x[i] - the largest x)), for a positive scale. Returns their sum. */
    float (*exponentiate)(float *x, float scale, int count);

    /* out[i] = the `size` values at `head` in cells[i], as floats, for i < count. `size` is a
     * multiple of KV_GROUP. `cells` goes on for KV_AHEAD more, which may be prefetched. */
    void (*load_kv)(float *out, const uint8_t *const *cells, int count, kv_place head, int size);

    /* sums[t][d] += weights[t * stride + i] * values[i][d], for t < n and each i < count in turn.
     * `size`, the length of d, is a multiple of KV_GROUP. */
    void (*add_weighted)(float *sums, const float *weights, size_t stride, int n,
                         const float *values, int count, int size);

    /* One pass over a delta net's matrix: to = `from` after the update, and read[v][j] = the sum
     * over i of to[i][j] * by[v][i], for two vectors v. `to` may be `from`. */
    void (*sweep)(float *to, const float *from, delta_update update, const float *by, float *read);
} cpu_kernels;

/* The odd cache line keeps neighbouring inputs out of each other's cache sets. */
static inline size_t cpu_input_bytes(int cols)
{
    return ROUND_UP((size_t)cols, QUANT_GROUP) * sizeof(float) + 64;
}

/* The variants that this processor can run, best first; NULL past the last, which is plain C. */
const cpu_kernels *cpu_kernels_variant(int index);
const cpu_kernels *cpu_kernels_named(const char *name, error *err); /* NULL or auto: the best */
