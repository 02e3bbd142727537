/* cpu.c - every CPU variant against plain C, and plain C against float64. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "checker.h"
#include "cpu/experts.h"
#include "cpu/variants.h"
#include "device/expert_math.h"

typedef struct {
    int rows, cols, n;
} shape;

/* Real row lengths, every way for a tile or a batch to end, and more inputs than one pass takes. */
static const shape shapes[] = {
    {48, 2560, 1}, {64, 640, 1}, {37, 320, 1},  {19, 576, 1},   {1, 32, 1},     {17, 96, 1},
    {4, 10240, 1}, {33, 256, 1}, {16, 256, 2},  {40, 2560, 3},  {50, 640, 4},   {3, 64, 5},
    {35, 768, 7},  {71, 160, 8}, {9, 1536, 11}, {34, 256, 133}, {2, 10240, 37},
};

/* y has a gap after each input's rows, which must stay as it was. */
static float *multiply(const cpu_kernels *k, weight_type type, const uint8_t *weights, shape s,
                       const float *x)
{
    size_t stride = (size_t)s.rows + 1, input_bytes = cpu_input_bytes(s.cols), n = (size_t)s.n;
    uint8_t *prepared = guarded_alloc(n * input_bytes);
    const void **inputs = calloc(n, sizeof *inputs);
    float *y = malloc(n * stride * sizeof *y);
    memset(y, 0x55, n * stride * sizeof *y);
    for (size_t t = 0; t < n; t++) {
        k->prepare(type, prepared + t * input_bytes, x + t * (size_t)s.cols, s.cols);
        inputs[t] = prepared + t * input_bytes;
    }
    k->matmul_part(type, weights, s.rows, s.cols, inputs, s.n, y, stride,
                   s.rows % 2 ? NULL : weights);
    guarded_free(prepared, n * input_bytes);
    free((void *)inputs);
    return y;
}

static void compare_product(const cpu_kernels *k, weight_type type, shape s, weights_kind weights,
                            input_kind input)
{
    size_t count = (size_t)s.rows * (size_t)s.cols, x_count = (size_t)s.n * (size_t)s.cols;
    uint8_t *w = guarded_alloc(type_bytes(type, count));
    float *x = guarded_alloc(x_count * sizeof *x);
    fill_weights(weights, type, w, count);
    fill_input(input, x, x_count);
    float *got = multiply(k, type, w, s, x), *want = multiply(&cpu_kernels_c, type, w, s, x);
    char what[128];
    snprintf(what, sizeof what, "%d x %d %s weights, %d %s inputs", s.rows, s.cols,
             weights_kind_names[weights], s.n, input_kind_names[input]);
    expect_floats(what, got, want, (size_t)s.n * (size_t)(s.rows + 1));
    free(got);
    free(want);
    guarded_free(x, x_count * sizeof *x);
    guarded_free(w, type_bytes(type, count));
}

static void check_product(const cpu_kernels *k, weight_type type)
{
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        shape s = shapes[i];
        s.cols = ROUND_UP(s.cols, type_table[type].block_weights);
        compare_product(k, type, s, WEIGHTS_SANE, INPUT_NORMAL);
    }
    for (weights_kind weights = 0; weights < WEIGHTS_KINDS; weights++)
        for (input_kind input = 0; input < INPUT_KINDS; input++)
            for (int n = 1; n <= 5; n += 4)
                compare_product(k, type, (shape){35, 512, n}, weights, input);
}

/* Rounding moves an activation by at most half a step, which is its group's peak / 254. */
static void check_reference(weight_type type)
{
    enum { COLS = 512 };
    uint8_t row[COLS * sizeof(float)];
    float x[COLS], w[COLS];
    fill_weights(WEIGHTS_SANE, type, row, COLS);
    quant_decode(type, row, COLS, w);
    for (int i = 0; i < COLS; i++) /* with the weights' signs, so that the sum is far from zero */
        x[i] = copysignf(random_normal(), w[i]);
    double want = 0, slack = 0;
    for (int i = 0; i < COLS; i++) {
        float peak = 0;
        for (int j = 0; j < QUANT_GROUP; j++)
            peak = fmaxf(peak, fabsf(x[i / QUANT_GROUP * QUANT_GROUP + j]));
        want += (double)w[i] * x[i];
        slack += fabsf(w[i]) * peak * (TYPE_IS_FLOAT(type) ? 0x1p-18 : 1. / 254 + 0x1p-18);
    }
    float *got = multiply(&cpu_kernels_c, type, row, (shape){1, COLS, 1}, x);
    if (!(fabs(*got - want) <= slack))
        case_fail("%g is not within %g of %g", *got, slack, want);
    free(got);
}

/* ---- Whole experts */

typedef struct {
    const char *name;
    int hidden, width, n_jobs, n_rows;
    weight_type types[4]; /* each job takes three in a row, starting one later than the last job */
} experts_case;

static const experts_case experts_cases[] = {
    {"one", 2560, 640, 1, 1, {TYPE_IQ2_XS, TYPE_IQ3_S, TYPE_Q2_0}},
    {"none", 64, 32, 0, 2, {TYPE_F32}},
    {"mixed", 320, 96, 7, 4, {TYPE_Q8_0, TYPE_BF16, TYPE_IQ4_NL, TYPE_Q5_1}},
    {"prompt", 64, 64, 3, 300, {TYPE_Q4_0, TYPE_Q2_0, TYPE_F16, TYPE_Q5_0}},
};

static const uint8_t *random_matrix(weight_type type, size_t count)
{
    uint8_t *weights = malloc(type_bytes(type, count));
    fill_weights(WEIGHTS_SANE, type, weights, count);
    return weights;
}

static expert_job random_job(const experts_case *c, int j)
{
    expert_job job = {.gate_type = c->types[j % 4],
                      .up_type = c->types[(j + 1) % 4],
                      .down_type = c->types[(j + 2) % 4],
                      .width = j == 3 ? QUANT_GROUP : c->width};
    size_t count = (size_t)c->hidden * (size_t)job.width;
    job.gate = random_matrix(job.gate_type, count);
    job.up = random_matrix(job.up_type, count);
    job.down = random_matrix(job.down_type, count);
    expert_use *uses = calloc((size_t)c->n_rows, sizeof *uses);
    for (int row = 0; row < c->n_rows; row++)
        if (j == 0 || random_below(2))
            uses[job.n_uses++] = (expert_use){row, random_normal()};
    job.uses = uses;
    return job;
}

/* The definition, one use at a time. */
static void add_job(const expert_job *job, int hidden, const float *x, int64_t *sums)
{
    const shape wide = {job->width, hidden, 1}, narrow = {hidden, job->width, 1};
    for (int use = 0; use < job->n_uses; use++) {
        size_t at = (size_t)job->uses[use].token * (size_t)hidden;
        float *h = multiply(&cpu_kernels_c, job->gate_type, job->gate, wide, x + at);
        float *up = multiply(&cpu_kernels_c, job->up_type, job->up, wide, x + at);
        for (int i = 0; i < job->width; i++)
            h[i] = swiglu(h[i], up[i]);
        float *y = multiply(&cpu_kernels_c, job->down_type, job->down, narrow, h);
        for (size_t i = 0; i < (size_t)hidden; i++)
            sums[at + i] += to_fixed(job->uses[use].route * y[i]);
        free(y);
        free(up);
        free(h);
    }
}

static void compare_experts(const cpu_kernels *k, const experts_case *c, int workers,
                            const expert_job *jobs, const float *x, const int64_t *want)
{
    error err;
    size_t count = (size_t)c->n_rows * (size_t)c->hidden;
    int64_t *got = guarded_alloc(count * sizeof *got);
    pool *p = pool_new(workers, AFFINITY_AUTO, &err);
    cpu_experts *e =
        p ? cpu_experts_new(p, k, c->hidden, c->width, c->n_rows, c->n_jobs * c->n_rows, &err)
          : NULL;
    char what[32];
    snprintf(what, sizeof what, "%d workers", workers);
    for (int run = 0; e && run < 2; run++) {
        memset(got, 0x55, count * sizeof *got);
        cpu_experts_run(e, jobs, c->n_jobs, x, c->n_rows, got);
        expect_sums(what, got, want, count);
    }
    if (!e)
        case_fail("%s", err.text);
    cpu_experts_free(e);
    pool_free(p);
    guarded_free(got, count * sizeof *got);
}

static void check_experts(const cpu_kernels *k, const experts_case *c)
{
    size_t count = (size_t)c->n_rows * (size_t)c->hidden;
    float *x = calloc(count, sizeof *x);
    int64_t *want = calloc(count, sizeof *want);
    expert_job jobs[8];
    fill_input(INPUT_NORMAL, x, count);
    if (c->n_rows > 1)
        x[count - 1] = NAN;
    for (int j = 0; j < c->n_jobs; j++) {
        jobs[j] = random_job(c, j);
        add_job(&jobs[j], c->hidden, x, want);
    }
    for (int workers = 1; workers <= 7; workers = 2 * workers + 1)
        compare_experts(k, c, workers, jobs, x, want);
    for (int j = 0; j < c->n_jobs; j++) {
        free((void *)jobs[j].gate);
        free((void *)jobs[j].up);
        free((void *)jobs[j].down);
        free((void *)jobs[j].uses);
    }
    free(want);
    free(x);
}

void check_cpu(const check_options *options)
{
    (void)options;
    for (weight_type type = 0; type < TYPE_COUNT; type++)
        if (case_begin("cpu/c/product/%s", type_table[type].name))
            check_reference(type);
    const cpu_kernels *k;
    for (int variant = 0; (k = cpu_kernels_variant(variant)); variant++) {
        for (size_t i = 0; i < COUNT_OF(experts_cases); i++)
            if (case_begin("cpu/%s/experts/%s", k->name, experts_cases[i].name))
                check_experts(k, &experts_cases[i]);
        if (k == &cpu_kernels_c)
            break;
        for (weight_type type = 0; type < TYPE_COUNT; type++)
            if (case_begin("cpu/%s/product/%s", k->name, type_table[type].name))
                check_product(k, type);
    }
}
