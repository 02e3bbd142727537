/* experts.c - one run of the pool, whose items come in three kinds:
 *
 *   input    a token of x, prepared for each type of gate and up in the call
 *   gate_up  some rows of one job's gate and up; whoever finishes a job's last part prepares its h
 *   down     some rows of every job's down, summed in private and then stored once
 *
 * There is no barrier between the kinds. An item waits only for what it is about to read, so the
 * first downs overlap the last gates. Bound by RAM when an expert has few tokens. */
#include "cpu/experts.h"

#include <assert.h>
#include <string.h>

#include "base/system.h"

enum {
    TILE = 16,       /* rows that the kernels take at once */
    MOST_ROWS = 256, /* of a matrix, in one matmul */
    MOST_USES = 128, /* in one matmul */
};

typedef struct {
    _Alignas(64) atomic_int parts_done; /* one more than the parts, once h is prepared */
    int first_use;                      /* counted over all jobs */
} job_state;

typedef struct {
    float y[MOST_USES * MOST_ROWS];
    int64_t sums[]; /* [n_tokens][rows of this item] */
} scratch;

struct cpu_experts {
    pool *workers;
    const cpu_kernels *kernels;
    int hidden, max_width, max_tokens, max_uses;
    size_t x_bytes, h_bytes, scratch_bytes, all_bytes;

    /* One mapping, most of which is never touched. */
    uint8_t *x_inputs; /* [types in the call][n_tokens][x_bytes] */
    uint8_t *h_inputs; /* [uses][h_bytes] */
    uint8_t *scratch;  /* [workers][scratch_bytes] */
    float *h;          /* [uses][max_width] */
    job_state *states; /* [jobs] */
};

typedef struct {
    atomic_int tokens_prepared;
    const cpu_experts *e;
    const expert_job *jobs;
    const float *x;
    int64_t *sums;
    bool adds;
    int n_jobs, n_tokens, gate_up_parts, down_parts;
    uint8_t *x_inputs[TYPE_COUNT]; /* NULL for a type that no gate or up has */
} call;

static void input_item(call *c, int token)
{
    const cpu_experts *e = c->e;
    for (weight_type type = 0; type < TYPE_COUNT; type++)
        if (c->x_inputs[type])
            e->kernels->prepare(type, c->x_inputs[type] + (size_t)token * e->x_bytes,
                                c->x + (size_t)token * (size_t)e->hidden, e->hidden);
    atomic_fetch_add(&c->tokens_prepared, 1);
}

static const uint8_t *row_of(const uint8_t *weights, weight_type type, int cols, int row)
{
    return weights + (size_t)row * type_bytes(type, (size_t)cols);
}

/* Rows of a gate or an up, times the x of n uses. */
static void times_x(const call *c, weight_type type, const uint8_t *weights, int rows,
                    const expert_use *uses, int n, float *y, size_t y_stride, const uint8_t *then)
{
    const cpu_experts *e = c->e;
    const void *inputs[MOST_USES];
    for (int t = 0; t < n; t++)
        inputs[t] = c->x_inputs[type] + (size_t)uses[t].token * e->x_bytes;
    e->kernels->matmul_part(type, weights, rows, e->hidden, inputs, n, y, y_stride, then);
}

/* A worker that must wait asks for its weights meanwhile. */
static void await_fetching(const atomic_int *count, int target, const uint8_t *weights,
                           size_t bytes)
{
    for (size_t at = 0; at < bytes && atomic_load_explicit(count, memory_order_relaxed) < target;
         at += 64)
        __builtin_prefetch(weights + at, 0, 2);
    pool_await(count, target);
}

static void gate_up_item(call *c, int j, int part, scratch *s)
{
    const cpu_experts *e = c->e;
    const expert_job *job = &c->jobs[j];
    job_state *state = &e->states[j];
    size_t stride = (size_t)e->max_width;
    float *h = e->h + (size_t)state->first_use * stride;
    int first = pool_cut(job->width, TILE, c->gate_up_parts, part);
    int rows = pool_cut(job->width, TILE, c->gate_up_parts, part + 1) - first;
    const uint8_t *gate_rows = row_of(job->gate, job->gate_type, e->hidden, first);
    const uint8_t *up_rows = row_of(job->up, job->up_type, e->hidden, first);

    await_fetching(&c->tokens_prepared, c->n_tokens, gate_rows,
                   (size_t)rows * type_bytes(job->gate_type, (size_t)e->hidden));
    for (int use = 0; rows && use < job->n_uses; use += MOST_USES) {
        int n = MIN(job->n_uses - use, MOST_USES);
        float *gate = h + (size_t)use * stride + first, *up = s->y;
        times_x(c, job->gate_type, gate_rows, rows, job->uses + use, n, gate, stride, up_rows);
        times_x(c, job->up_type, up_rows, rows, job->uses + use, n, up, (size_t)rows, NULL);
        for (int t = 0; t < n; t++, gate += stride, up += rows)
            e->kernels->swiglu(gate, gate, up, rows);
    }
    if (atomic_fetch_add(&state->parts_done, 1) + 1 < c->gate_up_parts)
        return;
    for (int use = 0; use < job->n_uses; use++, h += stride)
        e->kernels->prepare(job->down_type,
                            e->h_inputs + (size_t)(state->first_use + use) * e->h_bytes, h,
                            job->width);
    atomic_fetch_add(&state->parts_done, 1);
}

static const uint8_t *down_rows(const expert_job *job, int first)
{
    return row_of(job->down, job->down_type, job->width, first);
}

static void add_down(const call *c, int j, int first, int rows, scratch *s)
{
    const cpu_experts *e = c->e;
    const expert_job *job = &c->jobs[j];
    const uint8_t *down = down_rows(job, first);
    const uint8_t *then = j + 1 < c->n_jobs ? down_rows(job + 1, first) : NULL;

    await_fetching(&e->states[j].parts_done, c->gate_up_parts + 1, down,
                   (size_t)rows * type_bytes(job->down_type, (size_t)job->width));
    for (int use = 0; use < job->n_uses; use += MOST_USES) {
        int n = MIN(job->n_uses - use, MOST_USES);
        const void *inputs[MOST_USES];
        for (int t = 0; t < n; t++)
            inputs[t] = e->h_inputs + (size_t)(e->states[j].first_use + use + t) * e->h_bytes;
        e->kernels->matmul_part(job->down_type, down, rows, job->width, inputs, n, s->y,
                                (size_t)rows, then);
        for (int t = 0; t < n; t++) {
            expert_use u = job->uses[use + t];
            e->kernels->accumulate(&s->sums[(size_t)u.token * (size_t)rows],
                                   &s->y[(size_t)t * (size_t)rows], u.route, rows);
        }
    }
}

static void down_item(const call *c, int part, scratch *s)
{
    int hidden = c->e->hidden, first = pool_cut(hidden, TILE, c->down_parts, part);
    size_t rows = (size_t)(pool_cut(hidden, TILE, c->down_parts, part + 1) - first);
    memset(s->sums, 0, (size_t)c->n_tokens * rows * sizeof *s->sums);
    for (size_t token = 0; c->adds && token < (size_t)c->n_tokens; token++)
        memcpy(s->sums + token * rows, c->sums + token * (size_t)hidden + first,
               rows * sizeof *s->sums);
    for (int j = 0; j < c->n_jobs; j++)
        add_down(c, j, first, (int)rows, s);
    for (size_t token = 0; token < (size_t)c->n_tokens; token++)
        memcpy(c->sums + token * (size_t)hidden + first, s->sums + token * rows,
               rows * sizeof *s->sums);
}

static void run_item(void *context, int item, int worker)
{
    call *c = context;
    scratch *s = (scratch *)(c->e->scratch + (size_t)worker * c->e->scratch_bytes);
    int after_inputs = item - c->n_tokens, gate_up_items = c->n_jobs * c->gate_up_parts;
    if (after_inputs < 0)
        input_item(c, item);
    else if (after_inputs < gate_up_items)
        gate_up_item(c, after_inputs / c->gate_up_parts, after_inputs % c->gate_up_parts, s);
    else
        down_item(c, after_inputs - gate_up_items, s);
}

/* Into how many parts to cut each of `matrices`: long ones stream best, so the fewest that are
 * short enough and give every worker the same number of items. */
static int count_parts(int rows, int matrices, int workers)
{
    int parts = DIV_UP(rows, MOST_ROWS);
    while (parts * matrices % workers && parts * matrices < 4 * workers)
        parts++;
    return MIN(parts, DIV_UP(rows, TILE));
}

static void run_jobs(cpu_experts *e, const expert_job *jobs, int n_jobs, const float *x,
                     int n_tokens, int64_t *sums, bool adds)
{
    assert(n_tokens <= e->max_tokens && n_jobs <= e->max_uses);
    call c = {.e = e, .jobs = jobs, .n_jobs = n_jobs, .x = x, .n_tokens = n_tokens, .adds = adds};
    c.sums = sums;
    int uses = 0, widest = 1, workers = pool_workers(e->workers);
    size_t types = 0;
    for (int j = 0; j < n_jobs; j++) {
        atomic_init(&e->states[j].parts_done, 0);
        e->states[j].first_use = uses;
        uses += jobs[j].n_uses;
        widest = MAX(widest, jobs[j].width);
        for (int i = 0; i < 2; i++) {
            uint8_t **inputs = &c.x_inputs[i ? jobs[j].up_type : jobs[j].gate_type];
            if (!*inputs)
                *inputs = e->x_inputs + types++ * (size_t)n_tokens * e->x_bytes;
        }
    }
    assert(uses <= e->max_uses && widest <= e->max_width);
    c.gate_up_parts = count_parts(widest, n_jobs, workers);
    c.down_parts = count_parts(e->hidden, 1, workers);
    pool_run(e->workers, n_tokens + n_jobs * c.gate_up_parts + c.down_parts, run_item, &c);
}

void cpu_experts_run(cpu_experts *e, const expert_job *jobs, int n_jobs, const float *x,
                     int n_tokens, int64_t *sums)
{
    run_jobs(e, jobs, n_jobs, x, n_tokens, sums, false);
}

void cpu_experts_add(cpu_experts *e, const expert_job *jobs, int n_jobs, const float *x,
                     int n_tokens, int64_t *sums)
{
    run_jobs(e, jobs, n_jobs, x, n_tokens, sums, true);
}

cpu_experts *cpu_experts_new(pool *workers, const cpu_kernels *kernels, int hidden, int max_width,
                             int max_tokens, int max_uses, error *err)
{
    size_t tokens = (size_t)max_tokens, uses = (size_t)max_uses;
    cpu_experts plan = {
        .workers = workers,
        .kernels = kernels,
        .hidden = hidden,
        .max_width = max_width,
        .max_tokens = max_tokens,
        .max_uses = max_uses,
        .x_bytes = cpu_input_bytes(hidden),
        .h_bytes = cpu_input_bytes(max_width),
        .scratch_bytes = sizeof(scratch) + tokens * MOST_ROWS * sizeof(int64_t),
    };
    size_t states = ROUND_UP(sizeof plan, 64), h_inputs = states + uses * sizeof(job_state);
    size_t scratches = h_inputs + uses * plan.h_bytes;
    size_t h = scratches + (size_t)pool_workers(workers) * plan.scratch_bytes;
    size_t x_inputs = h + ROUND_UP(uses * (size_t)max_width * sizeof(float), 64);
    plan.all_bytes = x_inputs + TYPE_COUNT * tokens * plan.x_bytes;

    uint8_t *memory = pages_alloc(plan.all_bytes, "the experts' activations", err);
    if (!memory)
        return NULL;
    plan.states = (job_state *)(memory + states);
    plan.h_inputs = memory + h_inputs;
    plan.scratch = memory + scratches;
    plan.h = (float *)(memory + h);
    plan.x_inputs = memory + x_inputs;
    return memcpy(memory, &plan, sizeof plan);
}

void cpu_experts_free(cpu_experts *e)
{
    if (e)
        pages_free(e, e->all_bytes);
}
