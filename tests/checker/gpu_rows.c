/* gpu_rows.c - a GPU's operations that treat each row on its own, against the CPU's. */
#include <math.h>
#include <stdlib.h>

#include "rig.h"

typedef struct {
    int rows, width;
    input_kind input;
} rows_case;

static size_t count_of(const rows_case *c)
{
    return (size_t)c->rows * (size_t)c->width;
}

static void gather(device *d, const void *op)
{
    d->ops->gather(d, op);
}

static void gather_rows(rig *r, const void *parameters)
{
    const rows_case *c = parameters;
    rig_load(r, (model_shape){0}, c->rows);
    int32_t *index = rig_alloc(r, MEMORY_PINNED, (size_t)c->rows * sizeof *index);
    for (int row = 0; row < c->rows; row++)
        index[row] = random_below(c->rows);
    float *from = rig_alloc(r, MEMORY_PINNED, count_of(c) * sizeof *from);
    fill_input(c->input, from, count_of(c));
    for (int repeat = 1; repeat <= 3; repeat++) {
        size_t count = count_of(c) * (size_t)repeat;
        gather_op op = {rig_floats(r, INPUT_NORMAL, count),
                        from,
                        repeat == 1 ? index : NULL,
                        c->rows,
                        c->width,
                        c->width * repeat,
                        repeat};
        rig_run(r, false, c->rows, gather, &op);
        rig_keep(r, "rows", op.to, count, 0);
    }
}

static void activate(device *d, const void *op)
{
    d->ops->activate(d, op);
}

static void activate_rows(rig *r, const void *parameters)
{
    const rows_case *c = parameters;
    rig_load(r, (model_shape){0}, c->rows);
    activation copied = rig_input(r, c->input, c->rows, c->width);
    activate_op op = {rig_output(r, count_of(c)), copied.x, NULL, c->rows, c->width};
    op.up = rig_floats(r, INPUT_NORMAL, count_of(c));
    rig_run(r, false, c->rows, activate, &op);
    rig_keep_activation(r, "copy", copied, count_of(c), 0);
    rig_keep_activation(r, "swiglu", op.out, count_of(c), 0);
}

static void norm(device *d, const void *op)
{
    d->ops->norm(d, op);
}

static void norm_rows(rig *r, const void *parameters)
{
    enum { PERIOD = 3 };
    const rows_case *c = parameters;
    rig_load(r, (model_shape){0}, c->rows);
    float *x = rig_floats(r, c->input, count_of(c));
    const float *weights = rig_around(r, 1, 0.2f, PERIOD * (size_t)c->width);
    norm_op op = {rig_output(r, count_of(c)), x, weights, c->rows, c->width, PERIOD, 1e-6f};
    rig_run(r, false, c->rows, norm, &op);
    rig_keep_activation(r, "normed", op.out, count_of(c), float_rounding(c->width));
    op.out = (activation){.x = x};
    op.period = 1;
    op.eps = 0.5f;
    rig_run(r, false, c->rows, norm, &op);
    rig_keep(r, "in place", x, count_of(c), float_rounding(c->width));
}

/* ---- Top-k */

static void top_k(device *d, const void *op)
{
    d->ops->top_k(d, op);
}

static float logit_of(int row, int token, int vocabulary)
{
    switch (row % 8) {
    case 0:
        return random_normal();
    case 1:
        return (float)random_below(4);
    case 2:
        return random_below(2) ? 0.f : -0.f;
    case 3:
        return (float)token;
    case 4:
        return random_below(vocabulary) > 3 ? random_normal() : NAN;
    case 5:
        return random_below(vocabulary) > 9 ? -INFINITY : random_normal();
    case 6:
        return random_normal() + (token < 200 ? 10.f : 0.f); /* the best lie together */
    default:
        return random_below(2) ? NAN : INFINITY;
    }
}

static int by_token(const void *a, const void *b)
{
    return ((const candidate *)a)->token - ((const candidate *)b)->token;
}

static void list_best(rig *r, const void *parameters)
{
    const rows_case *c = parameters;
    rig_load(r, (model_shape){.vocabulary = c->width}, c->rows);
    float *logits = rig_host(r, count_of(c) * sizeof *logits);
    for (int i = 0; i < c->rows * c->width; i++)
        logits[i] = logit_of(i / c->width, i % c->width, c->width);
    candidate *best = rig_alloc(r, MEMORY_PINNED, (size_t)c->rows * TOP_K * sizeof *best);
    rig_run(
        r, false, c->rows, top_k,
        &(top_k_op){best, rig_upload(r, logits, count_of(c) * sizeof *logits), c->rows, c->width});
    size_t listed = (size_t)MIN(c->width, TOP_K);
    for (int row = 0; row < c->rows; row++, best += TOP_K) {
        float pairs[TOP_K][2];
        qsort(best, listed, sizeof *best, by_token);
        for (size_t i = 0; i < listed; i++) {
            pairs[i][0] = (float)best[i].token;
            pairs[i][1] = best[i].logit + 0.f; /* either zero will do */
        }
        rig_keep(r, "tokens and logits", rig_upload(r, pairs, listed * sizeof *pairs), 2 * listed,
                 0);
    }
}

/* ---- Hyper-connection reads */

typedef struct {
    int hidden, n_hc, rank, rows;
    weight_type type;
    bool injects, in_steps, prefill;
} hc_case;

typedef struct {
    hc_op op;
    activation normed;
    float *gates;
    bool in_steps;
} residual_read;

static matmul_part plain(matrix w, float *to)
{
    return (matmul_part){w, NULL, {.to = to, .scale = 1}};
}

static void hc_mix_input(device *d, const void *context)
{
    const residual_read *read = context;
    const hc_op *op = &read->op;
    if (!read->in_steps && d->ops->hc_mix && d->ops->hc_mix(d, op))
        return;
    d->ops->norm(d, &(norm_op){read->normed, op->residual, op->norm, op->n_tokens * op->n_hc,
                               op->hidden, op->n_hc, op->eps});
    d->ops->matmul(d, &(matmul_op){read->normed,
                                   op->n_tokens,
                                   op->inject.data ? 2 : 1,
                                   op->prefill,
                                   {plain(op->down, op->low.x), plain(op->inject, op->gain)}});
    d->ops->hc_activate(d, op);
    d->ops->matmul(
        d, &(matmul_op){op->low, op->n_tokens, 1, op->prefill, {plain(op->up, read->gates)}});
    d->ops->hc_blend(d, op);
}

static void hc_mix_tokens(rig *r, const void *parameters)
{
    const hc_case *c = parameters;
    int wide = c->n_hc * c->hidden, step = r->setup.token_by_token ? 1 : c->rows;
    size_t rows = (size_t)c->rows;
    rig_load(r, (model_shape){.hidden = c->hidden, .n_hc = c->n_hc, .hc_rank = c->rank}, c->rows);
    residual_read read = {.normed = rig_output(r, rows * (size_t)wide), .in_steps = c->in_steps};
    read.gates = rig_output(r, rows * (size_t)wide).x;
    hc_op all = {.out = rig_output(r, rows * (size_t)c->hidden),
                 .low = rig_output(r, rows * (size_t)c->rank),
                 .gain = rig_alloc(r, MEMORY_DEVICE, rows * (size_t)c->n_hc * sizeof(float)),
                 .normed = read.normed.x,
                 .gates = read.gates,
                 .n_tokens = step,
                 .hidden = c->hidden,
                 .n_hc = c->n_hc,
                 .eps = 0.01f,
                 .prefill = c->prefill};
    all.residual = rig_around(r, 0, 3, rows * (size_t)wide);
    all.norm = rig_around(r, 8, 2, (size_t)wide); /* so that the gates leave their middle */
    all.down = rig_matrix(r, WEIGHTS_SANE, c->type, c->rank, wide);
    all.up = rig_matrix(r, WEIGHTS_SANE, c->type, wide, c->rank);
    if (c->injects)
        all.inject = rig_matrix(r, WEIGHTS_SANE, c->type, c->n_hc, wide);
    for (int first = 0; first < c->rows; first += step) {
        read.op = all;
        read.op.out = activation_from(all.out, first, c->hidden);
        read.op.gain += (size_t)first * (size_t)c->n_hc;
        read.op.residual += (size_t)first * (size_t)wide;
        rig_run(r, c->prefill, step, hc_mix_input, &read);
    }
    double tolerance = !TYPE_IS_FLOAT(c->type) ? INT8_ROUNDING
                       : c->prefill            ? TILE_ROUNDING
                                               : float_rounding(wide + c->rank);
    rig_keep_activation(r, "read", all.out, rows * (size_t)c->hidden, tolerance);
    rig_keep(r, "gains", all.gain, rows * (size_t)c->n_hc, tolerance);
}

static void check_hc_mix(const check_options *options)
{
    static const hc_case cases[] = {
        {96, 4, 32, 1, TYPE_BF16, true, 0, 0},    {64, 4, 64, 6, TYPE_BF16, true, 0, 0},
        {160, 3, 32, 9, TYPE_F16, true, 0, 0},    {32, 2, 32, 2, TYPE_F32, false, 0, 0},
        {64, 4, 96, 3, TYPE_Q8_0, true, 0, 0},    {64, 1, 32, 4, TYPE_Q4_0, true, 0, 0},
        {32, 2, 256, 3, TYPE_BF16, false, 0, 0},  {32, 4, 128, 131, TYPE_BF16, true, 0, 0},
        {608, 2, 32, 3, TYPE_BF16, true, 0, 0},   {2560, 4, 320, 1, TYPE_BF16, true, 0, 0},
        {2560, 4, 320, 4, TYPE_BF16, true, 0, 0}, {2560, 4, 320, 32, TYPE_F16, true, 0, 0},
        {2560, 4, 320, 8, TYPE_Q8_0, true, 0, 0}, {2592, 4, 32, 2, TYPE_BF16, true, 0, 0},
        {2560, 4, 320, 5, TYPE_F32, false, 0, 0}, {2560, 4, 320, 200, TYPE_BF16, true, 0, 0},
    };
    for (size_t i = 0; i < COUNT_OF(cases) && (options->full || cases[i].hidden < 1000); i++)
        for (int way = 0; way < 4; way++) {
            hc_case c = cases[i];
            c.in_steps = way & 1;
            c.prefill = way & 2;
            if ((c.prefill || c.rows <= MAX_STEP_TOKENS) &&
                case_begin("gpu/hc_mix/%s %s/%s, %d rows of %dx%d",
                           c.prefill ? "prefill" : "decode", c.in_steps ? "in steps" : "fused",
                           type_table[c.type].name, c.rows, c.n_hc, c.hidden)) {
                rig_against_cpu(options, hc_mix_tokens, &c);
                if (options->full || (!c.in_steps && c.rows <= MAX_STEP_TOKENS))
                    rig_against_single_tokens(options, hc_mix_tokens, &c);
            }
        }
}

void check_gpu_rows(const check_options *options)
{
    static const struct {
        const char *name;
        scenario *run;
        input_kind inputs; /* those before this one */
        int shapes[7][2];  /* rows and width; 0 ends the list */
    } operations[] = {
        {"gather", gather_rows, 1, {{1, 6}, {7, 33}, {5, 64}, {4, 2560}}},
        {"activate", activate_rows, INPUT_KINDS, {{1, 32}, {7, 96}, {3, 2560}}},
        {"norm", norm_rows, INPUT_ANY_SCALE, {{1, 32}, {7, 96}, {4, 2560}, {2, 10240}}},
        {"top_k",
         list_best,
         1,
         {{8, 5}, {8, 64}, {8, 65}, {8, 1001}, {8, 20011}, {32, 248320}, {4, 1100003}}},
    };
    for (size_t i = 0; i < COUNT_OF(operations); i++)
        for (const int(*shape)[2] = operations[i].shapes; **shape; shape++)
            for (rows_case c = {(*shape)[0], (*shape)[1], 0}; c.input < operations[i].inputs;
                 c.input++)
                if ((options->full || count_of(&c) < MIB) &&
                    case_begin("gpu/%s/%dx%d, %s", operations[i].name, c.rows, c.width,
                               input_kind_names[c.input]))
                    rig_against_cpu(options, operations[i].run, &c);
    check_hc_mix(options);
}
