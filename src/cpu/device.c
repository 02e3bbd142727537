/* device.c - the CPU device's memory and its table of operations. They run when called. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/system.h"
#include "cpu/internal.h"

/* The header of an allocation. */
struct cpu_block {
    _Alignas(256) struct cpu_block *older;
    size_t bytes;
};

static void *cpu_alloc(device *d, memory_kind kind, size_t bytes, const char *what, error *err)
{
    cpu_device *cpu = (cpu_device *)d;
    (void)kind;
    struct cpu_block *block = pages_alloc(sizeof *block + bytes, what, err);
    if (!block)
        return NULL;
    *block = (struct cpu_block){cpu->blocks, sizeof *block + bytes};
    cpu->blocks = block;
    return block + 1;
}

static void cpu_free(device *d)
{
    cpu_device *cpu = (cpu_device *)d;
    cpu_experts_free(cpu->experts);
    pages_free(cpu->kv, cpu->kv_bytes);
    while (cpu->blocks) {
        struct cpu_block *block = cpu->blocks;
        cpu->blocks = block->older;
        pages_free(block, block->bytes);
    }
    free(cpu);
}

static void cpu_copy(device *d, void *to, const void *from, size_t bytes)
{
    (void)d;
    memcpy(to, from, bytes);
}

static int widest_input(const model *m)
{
    int cols = 0;
    EACH_MATRIX(w, &m->outer)
        cols = MAX(cols, w->rows > 1 ? w->cols : 0);
    for (int i = 0; i < model_blocks(m); i++)
        EACH_MATRIX(w, &m->layers[i])
            cols = MAX(cols, w->rows > 1 ? w->cols : 0);
    return MAX(cols, m->shape.n_hc * m->shape.hidden);
}

static device_needs cpu_needs(device *d, const model *m, device_limits limits)
{
    (void)d;
    size_t uses = (size_t)m->shape.experts_used + 1;
    size_t row = MAX_MATMULS * cpu_input_bytes(widest_input(m)) +
                 uses * 3 * cpu_input_bytes(m->shape.expert_width) +
                 (size_t)m->shape.hidden * sizeof(int64_t);
    return (device_needs){.kept = (size_t)limits.tokens * row};
}

static bool prepare_routing(cpu_device *cpu, size_t rows, error *err)
{
    const model_shape *s = &cpu->model->shape;
    size_t uses = rows * (size_t)(s->experts_used + 1);
    size_t experts = (size_t)model_blocks(cpu->model) * (size_t)model_most_experts(cpu->model);
    device *d = &cpu->base;
    const char *what = "routing";
    cpu->picks = cpu_alloc(d, MEMORY_DEVICE, uses * sizeof *cpu->picks, what, err);
    cpu->routes = cpu_alloc(d, MEMORY_DEVICE, uses * sizeof *cpu->routes, what, err);
    cpu->uses = cpu_alloc(d, MEMORY_DEVICE, uses * sizeof *cpu->uses, what, err);
    cpu->jobs = cpu_alloc(d, MEMORY_DEVICE, (MAX_EXPERTS + 1) * sizeof *cpu->jobs, what, err);
    cpu->sums = cpu_alloc(d, MEMORY_DEVICE, rows * (size_t)s->hidden * sizeof(int64_t), what, err);
    cpu->demand = cpu_alloc(d, MEMORY_DEVICE, experts * sizeof *cpu->demand, what, err);
    cpu->experts = cpu_experts_new(cpu->workers, cpu->kernels, s->hidden,
                                   MAX(s->expert_width, s->dense_width), (int)rows, (int)uses, err);
    return cpu->picks && cpu->routes && cpu->uses && cpu->jobs && cpu->sums && cpu->demand &&
           cpu->experts;
}

static bool cpu_prepare(device *d, const model *m, device_limits limits, error *err)
{
    cpu_device *cpu = (cpu_device *)d;
    size_t rows = (size_t)limits.tokens;
    size_t scratch = MAX(cpu_matmul_scratch(), sizeof(float[DELTA_SIZE][DELTA_SIZE]));
    scratch = MAX(scratch, cpu_attend_scratch(&m->shape.attention, limits.context));
    cpu->model = m;
    cpu->kv_bytes = ROUND_UP(limits.kv_bytes, LARGEST_PAGE);
    cpu->kv = pages_alloc(cpu->kv_bytes, "the KV cache", err);
    if (!cpu->kv)
        return false;
    d->pool_end = cpu->kv + cpu->kv_bytes;
    cpu->scratch_step = ROUND_UP(scratch, 4096);
    /* The draft layer's first product has a row for each stream. */
    cpu->input_step = rows * MAX(cpu_input_bytes(widest_input(m)),
                                 (size_t)m->shape.n_hc * cpu_input_bytes(2 * m->shape.hidden));
    cpu->inputs = cpu_alloc(d, MEMORY_DEVICE, MAX_MATMULS * cpu->input_step, "activations", err);
    cpu->scratch =
        cpu_alloc(d, MEMORY_DEVICE, (size_t)pool_workers(cpu->workers) * cpu->scratch_step,
                  "the workers", err);
    return cpu->inputs && cpu->scratch &&
           (!m->shape.experts_used || prepare_routing(cpu, rows, err));
}

/* Returns the bytes of all `count` matrices, which lie `step` apart. */
static size_t map_now(matrix w, int count, size_t step)
{
    if (w.data && count)
        mapping_hint(w.data, (size_t)(count - 1) * step + matrix_bytes(w), ACCESS_NOW);
    return w.data ? (size_t)count * matrix_bytes(w) : 0;
}

/* One large request is far faster than a fault for each page in the first prompt. Weights that RAM
 * cannot hold together are left to be read when they are used. */
static void map_weights(device *d, const model *m, progress_report *progress)
{
    model_bytes bytes = model_count_bytes(m);
    size_t available = ram_available(), done = 0;
    bool experts = bytes.dense + bytes.experts <= available;
    size_t total = bytes.dense + (experts ? bytes.experts : 0);
    if (!experts)
        device_notice(d,
                      "the weights (%zu MiB) do not fit the free RAM (%zu MiB), so replies will "
                      "wait for the disk",
                      (bytes.dense + bytes.experts) / MIB, available / MIB);
    if (total > available)
        return;
    EACH_MATRIX(w, &m->outer)
        done += map_now(*w, 1, 0);
    for (int i = 0; i < model_blocks(m); i++) {
        const expert_set *set = &m->experts[i];
        EACH_MATRIX(w, &m->layers[i])
            done += map_now(*w, 1, 0);
        if (experts)
            done += map_now(set->first.gate, set->count, set->gate_step) +
                    map_now(set->first.up, set->count, set->up_step) +
                    map_now(set->first.down, set->count, set->down_step);
        if (progress)
            progress("loading", done, total);
    }
}

/* Experts are read where they lie, so a loan displaces none. */
static bool cpu_load_experts(device *d, expert_policy policy, size_t most_lent,
                             progress_report *progress, error *err)
{
    cpu_device *cpu = (cpu_device *)d;
    cpu->tail_skip = policy.tail_skip;
    map_weights(d, cpu->model, progress);
    cpu->loan = cpu_alloc(d, MEMORY_DEVICE, most_lent, "prompt buffers", err);
    return cpu->loan;
}

static void *cpu_lend(device *d, batch_size size, size_t bytes)
{
    (void)size, (void)bytes;
    return ((cpu_device *)d)->loan;
}

/* Its pages take RAM once they are touched, so only giving them back is work. */
static void cpu_size_kv(device *d, size_t bytes)
{
    cpu_device *cpu = (cpu_device *)d;
    if (bytes < cpu->kv_held)
        mapping_hint(cpu->kv, cpu->kv_bytes - ROUND_UP(bytes, LARGEST_PAGE), ACCESS_DONE);
    cpu->kv_held = bytes;
}

static void cpu_profile_scope(device *d, const char *name)
{
    cpu_device *cpu = (cpu_device *)d;
    if (!d->profiling)
        return;
    double now = clock_seconds();
    if (cpu->profile_scope)
        device_record_scope(d, cpu->profile_scope, now - cpu->scope_start, cpu->scope_bytes);
    cpu->profile_scope = name;
    cpu->scope_start = now;
    cpu->scope_bytes = 0;
}

static void cpu_run(device *d, uint32_t key, device_work *work, void *context)
{
    (void)key;
    work(context);
    cpu_profile_scope(d, NULL);
}

static bool cpu_finish(device *d, error *err)
{
    return model_check_files(((cpu_device *)d)->model, err);
}

static const uint32_t *cpu_demand(device *d)
{
    return ((cpu_device *)d)->demand;
}

static device_counters cpu_counters(device *d)
{
    return ((cpu_device *)d)->counters;
}

static device_rates cpu_measure(device *d)
{
    return (device_rates){.memory = cpu_read_rate(((cpu_device *)d)->workers)};
}

void cpu_parallel(device *d, const void *op, int items, pool_task *task)
{
    cpu_call call = {(cpu_device *)d, op};
    pool_run(call.cpu->workers, items, task, &call);
}

device *cpu_device_new(pool *workers, const cpu_kernels *kernels, error *err)
{
    static const device_ops ops = {
        .free = cpu_free,
        .alloc = cpu_alloc,
        .copy = cpu_copy,
        .needs = cpu_needs,
        .prepare = cpu_prepare,
        .load_experts = cpu_load_experts,
        .lend = cpu_lend,
        .size_kv = cpu_size_kv,
        .run = cpu_run,
        .finish = cpu_finish,
        .profile_scope = cpu_profile_scope,
        .gather = cpu_gather,
        .norm = cpu_norm,
        .activate = cpu_activate,
        .matmul = cpu_matmul,
        .hc_activate = cpu_hc_activate,
        .hc_blend = cpu_hc_blend,
        .ngram = cpu_ngram,
        .delta = cpu_delta,
        .attend = cpu_attend,
        .experts = cpu_route,
        .top_k = cpu_top_k,
        .counters = cpu_counters,
        .measure = cpu_measure,
        .demand = cpu_demand,
    };
    cpu_device *cpu = malloc(sizeof *cpu);
    if (!cpu) {
        error_write(err, "out of memory");
        return NULL;
    }
    *cpu = (cpu_device){.base.ops = &ops,
                        .workers = workers,
                        .kernels = kernels ? kernels : cpu_kernels_variant(0)};
    snprintf(cpu->base.about.name, sizeof cpu->base.about.name, "CPU (%s, %d threads)",
             cpu->kernels->name, pool_workers(workers));
    return &cpu->base;
}
