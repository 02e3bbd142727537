/* vision.c - the CPU's operations for the vision tower. */
#include <string.h>

#include "cpu/internal.h"

/* ---- Matrices, as panels of [cols][PANEL_ROWS].
 *
 * The matmul of matmul.c has a fixed order of sums, and widens each weight again for every few
 * tokens. Here a vector is one column of many rows, so the inner loop is nothing but multiply-adds.
 */

enum {
    PANEL_COLS = 96, /* so much of a panel stays in the first cache */
    PANEL_TOKENS = 120,
};

/* Columns `first` onward of a row, and zeros where the matrix has none. */
static void read_padded(matrix w, int row, int first, int count, float *out)
{
    size_t held = row < w.rows ? (size_t)MAX(MIN(count, w.cols - first), 0) : 0;
    if (held)
        quant_decode(w.type,
                     w.data + (size_t)row * (size_t)w.row_bytes + type_bytes(w.type, (size_t)first),
                     held, out);
    memset(out + held, 0, ((size_t)count - held) * sizeof *out);
}

static void unpack_panel(void *context, int panel, int worker)
{
    (void)worker;
    const unpack_op *op = ((cpu_call *)context)->op;
    float *to = (float *)op->to.data + (size_t)panel * PANEL_ROWS * (size_t)op->to.cols;
    for (int first = 0; first < op->to.cols; first += PANEL_COLS) {
        float tile[PANEL_ROWS][PANEL_COLS];
        int count = MIN(PANEL_COLS, op->to.cols - first);
        for (int r = 0; r < PANEL_ROWS; r++)
            read_padded(op->from, panel * PANEL_ROWS + r, first, count, tile[r]);
        for (int c = 0; c < count; c++, to += PANEL_ROWS)
            for (int r = 0; r < PANEL_ROWS; r++)
                to[r] = tile[r][c];
    }
}

void cpu_unpack(device *d, const unpack_op *op)
{
    if (op->to.rows == 1)
        read_padded(op->from, 0, 0, op->to.cols, (float *)op->to.data);
    else
        cpu_parallel(d, op, DIV_UP(op->to.rows, PANEL_ROWS), unpack_panel);
}

static void multiply_panel(void *context, int item, int worker)
{
    const cpu_call *call = context;
    const matmul_op *op = call->op;
    const matmul_part *part = op->parts;
    size_t cols = (size_t)part->weights.cols;
    int panels = DIV_UP(part->weights.rows, PANEL_ROWS), row = item % panels * PANEL_ROWS;
    int first = item / panels * PANEL_TOKENS, tokens = MIN(PANEL_TOKENS, op->n_tokens - first);
    int rows = MIN(PANEL_ROWS, part->weights.rows - row);
    const float *panel = floats(part->weights) + (size_t)row * cols;
    const float *x = op->in.x + (size_t)first * cols;
    float(*sums)[PANEL_ROWS] = cpu_scratch(call, worker);
    memset(sums, 0, (size_t)tokens * sizeof *sums);
    for (int t = 0; part->bias && t < tokens; t++)
        memcpy(sums[t], part->bias + row, (size_t)rows * sizeof(float));
    for (size_t col = 0; col < cols; col += PANEL_COLS)
        call->cpu->kernels->add_weighted(*sums, x + col, cols, tokens, panel + col * PANEL_ROWS,
                                         (int)MIN(PANEL_COLS, cols - col), PANEL_ROWS);
    for (int t = 0; t < tokens; t++)
        cpu_deliver(part->out, first + t, part->weights.rows, row, sums[t], rows);
}

void cpu_tower_matmul(device *d, const matmul_op *op)
{
    int panels = DIV_UP(op->parts->weights.rows, PANEL_ROWS);
    cpu_parallel(d, op, panels * DIV_UP(op->n_tokens, PANEL_TOKENS), multiply_panel);
}

/* ---- Single rows */

static void layer_norm_row(void *context, int row, int worker)
{
    (void)worker;
    const layer_norm_op *op = ((cpu_call *)context)->op;
    const float *x = op->x + (size_t)row * (size_t)op->step;
    float *out = op->out + (size_t)row * (size_t)op->out_step, sum = 0;
    for (int i = 0; i < op->width; i++)
        sum += x[i];
    for (int i = 0; i < op->width; i++)
        out[i] = x[i] - sum / (float)op->width;
    rms_norm(out, out, op->weights, op->width, op->eps);
    for (int i = 0; i < op->width; i++)
        out[i] += op->bias[i];
    memset(out + op->width, 0, (size_t)(op->out_step - op->width) * sizeof *out);
}

void cpu_layer_norm(device *d, const layer_norm_op *op)
{
    cpu_parallel(d, op, op->rows, layer_norm_row);
}

static void gelu_row(void *context, int row, int worker)
{
    const cpu_call *call = context;
    const gelu_op *op = call->op;
    float *x = op->x + (size_t)row * (size_t)op->width, *gates = cpu_scratch(call, worker);
    if (op->exact) {
        for (int i = 0; i < op->width; i++)
            x[i] = gelu_exact(x[i]);
        return;
    }
    for (int i = 0; i < op->width; i++)
        gates[i] = gelu_gate(x[i]);
    call->cpu->kernels->gate(x, gates, x, op->width);
}

void cpu_gelu(device *d, const gelu_op *op)
{
    cpu_parallel(d, op, op->rows, gelu_row);
}

/* ---- Attention, one head after another, so that a head's keys and values stay in the cache.
 *
 * They are first transposed, with zeros past the last patch. A worker then takes QUERIES queries,
 * whose scores are all that is ever stored. */

enum { QUERIES = 24, KEYS = KV_GROUP };

typedef struct {
    const patch_attend_op *op;
    int head;
    size_t padded; /* patches */
    float *keys;   /* [padded / KEYS][head_size][KEYS] */
    float *values; /* [head_size][padded] */
    float *scores; /* [worker][QUERIES][padded] */
} head_run;

/* An odd count of tiles keeps the rows out of each other's cache sets. */
static head_run lay_out_head(const device *d, patch_shape shape, bump *c)
{
    size_t workers = (size_t)pool_workers(((const cpu_device *)d)->workers);
    head_run run = {.padded = (size_t)(DIV_UP(shape.patches, KEYS) | 1) * KEYS};
    run.keys = BUMP_NEW(c, float, (size_t)shape.head_size *run.padded);
    run.values = BUMP_NEW(c, float, (size_t)shape.head_size *run.padded);
    run.scores = BUMP_NEW(c, float, workers *QUERIES *run.padded);
    return run;
}

size_t cpu_patch_attend_scratch(device *d, patch_shape shape)
{
    bump c = {0};
    lay_out_head(d, shape, &c);
    return c.used;
}

/* Part 0 is the query, 1 the key and 2 the value. */
static const float *head_of(const head_run *run, int part, int patch)
{
    const patch_attend_op *op = run->op;
    return op->qkv + (size_t)patch * (size_t)op->qkv_step +
           (part * op->shape.heads + run->head) * op->shape.head_size;
}

static void transpose_tile(void *context, int tile, int worker)
{
    (void)worker;
    const head_run *run = ((cpu_call *)context)->op;
    const patch_shape *s = &run->op->shape;
    for (int i = 0, patch = tile * KEYS; i < KEYS; i++, patch++)
        for (int d = 0; d < s->head_size; d++) {
            bool exists = patch < s->patches;
            run->keys[(tile * s->head_size + d) * KEYS + i] =
                exists ? patch_turned(run->op, patch, head_of(run, 1, patch), d) : 0;
            run->values[(size_t)d * run->padded + (size_t)patch] =
                exists ? head_of(run, 2, patch)[d] : 0;
        }
}

static void attend_queries(void *context, int item, int worker)
{
    const cpu_call *call = context;
    const cpu_kernels *kernels = call->cpu->kernels;
    const head_run *run = call->op;
    const patch_attend_op *op = run->op;
    int size = op->shape.head_size, first = item * QUERIES;
    int count = MIN(QUERIES, op->shape.patches - first);
    float queries[QUERIES][MAX_PATCH_HEAD_SIZE], totals[QUERIES];
    float *scores = run->scores + (size_t)worker * QUERIES * run->padded;
    float *out = op->out + (size_t)first * (size_t)op->out_step + run->head * size;
    const void *weights[QUERIES];
    for (int q = 0; q < count; q++)
        for (int d = 0; d < size; d++)
            queries[q][d] = patch_turned(op, first + q, head_of(run, 0, first + q), d);
    for (size_t key = 0; key < run->padded; key += KEYS) {
        float tile[QUERIES][KEYS] = {{0}};
        kernels->add_weighted(*tile, *queries, MAX_PATCH_HEAD_SIZE, count,
                              run->keys + key * (size_t)size, size, KEYS);
        for (int q = 0; q < count; q++)
            memcpy(scores + (size_t)q * run->padded + key, tile[q], sizeof *tile);
    }
    for (int q = 0; q < count; q++, scores += run->padded) {
        totals[q] = kernels->exponentiate(scores, 1 / sqrtf((float)size), op->shape.patches);
        weights[q] = scores;
    }
    kernels->matmul_part(TYPE_F32, (const uint8_t *)run->values, size, (int)run->padded, weights,
                         count, out, (size_t)op->out_step, NULL);
    for (int q = 0; q < count; q++, out += op->out_step)
        for (int d = 0; d < size; d++)
            out[d] /= totals[q];
}

void cpu_patch_attend(device *d, const patch_attend_op *op)
{
    head_run run = lay_out_head(d, op->shape, &(bump){.block = op->scratch});
    for (run.op = op; run.head < op->shape.heads; run.head++) {
        cpu_parallel(d, &run, (int)(run.padded / KEYS), transpose_tile);
        cpu_parallel(d, &run, DIV_UP(op->shape.patches, QUERIES), attend_queries);
    }
}
