/* device.c - the CPU device's memory and its table of operations. They run when called. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"
#include "cpu/internal.h"

static void *cpu_alloc(device *d, memory_kind kind, size_t bytes, const char *what, error *err)
{
    held_block block = {.memory = pages_alloc(bytes, what, err), .bytes = bytes, .kind = kind};
    if (!block.memory || device_hold(d, block))
        return block.memory;
    pages_free(block.memory, bytes);
    error_write(err, "out of memory");
    return NULL;
}

static void cpu_release(device *d, void *memory)
{
    if (memory)
        pages_free(memory, device_let_go(d, memory).bytes);
}

static void cpu_free(device *d)
{
    cpu_experts_free(((cpu_device *)d)->experts);
    device_release_all(d);
    free(d);
}

static void cpu_clear(device *d, void *memory, size_t bytes)
{
    (void)d;
    memset(memory, 0, bytes);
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

device_needs cpu_needs(const model *m, device_limits limits)
{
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
    device *d = &cpu->base;
    const char *what = "routing";
    cpu->picks = cpu_alloc(d, MEMORY_DEVICE, uses * sizeof *cpu->picks, what, err);
    cpu->routes = cpu_alloc(d, MEMORY_DEVICE, uses * sizeof *cpu->routes, what, err);
    cpu->uses = cpu_alloc(d, MEMORY_DEVICE, uses * sizeof *cpu->uses, what, err);
    cpu->jobs = cpu_alloc(d, MEMORY_DEVICE, (MAX_EXPERTS + 1) * sizeof *cpu->jobs, what, err);
    cpu->sums = cpu_alloc(d, MEMORY_DEVICE, rows * (size_t)s->hidden * sizeof(int64_t), what, err);
    cpu->experts = cpu_experts_new(cpu->workers, cpu->kernels, s->hidden,
                                   MAX(s->expert_width, s->dense_width), (int)rows, (int)uses, err);
    return cpu->picks && cpu->routes && cpu->uses && cpu->jobs && cpu->sums && cpu->experts;
}

static bool cpu_prepare(device *d, const model *m, device_limits limits, error *err)
{
    cpu_device *cpu = (cpu_device *)d;
    size_t rows = (size_t)limits.tokens;
    size_t scratch = MAX(cpu_matmul_scratch(), sizeof(float[DELTA_SIZE][DELTA_SIZE]));
    scratch = MAX(scratch, cpu_attend_scratch(&m->shape.attention, limits.context));
    cpu->model = m;
    cpu->scratch_step = ROUND_UP(scratch, 4096);
    /* The draft layer's first matmul has a row for each stream. */
    cpu->input_step = rows * MAX(cpu_input_bytes(widest_input(m)),
                                 (size_t)m->shape.n_hc * cpu_input_bytes(2 * m->shape.hidden));
    cpu->inputs = cpu_alloc(d, MEMORY_DEVICE, MAX_MATMULS * cpu->input_step, "activations", err);
    cpu->scratch =
        cpu_alloc(d, MEMORY_DEVICE, (size_t)pool_workers(cpu->workers) * cpu->scratch_step,
                  "the workers", err);
    return cpu->inputs && cpu->scratch &&
           (!m->shape.experts_used || prepare_routing(cpu, rows, err));
}

/* Its working memory is kept, and serves every batch. */
static void cpu_lay_out_prefill(device *d, bump *c, batch_size size)
{
    (void)d, (void)c, (void)size;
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
    (void)d, (void)err;
    return true;
}

static device_counters cpu_counters(device *d)
{
    (void)d;
    return (device_counters){0};
}

device *cpu_device_new(pool *workers, const cpu_kernels *kernels, error *err)
{
    static const device_ops ops = {
        .free = cpu_free,
        .alloc = cpu_alloc,
        .release = cpu_release,
        .copy = cpu_copy,
        .clear = cpu_clear,
        .prepare = cpu_prepare,
        .lay_out_prefill = cpu_lay_out_prefill,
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
        .join_experts = cpu_join_experts,
        .top_k = cpu_top_k,
        .unpack = cpu_unpack,
        .tower_matmul = cpu_tower_matmul,
        .layer_norm = cpu_layer_norm,
        .gelu = cpu_gelu,
        .patch_attend = cpu_patch_attend,
        .patch_attend_scratch = cpu_patch_attend_scratch,
        .counters = cpu_counters,
    };
    cpu_device *cpu = malloc(sizeof *cpu);
    if (!cpu) {
        error_write(err, "out of memory");
        return NULL;
    }
    *cpu = (cpu_device){.base.ops = &ops,
                        .workers = workers,
                        .kernels = kernels ? kernels : cpu_kernels_variant(0)};
    snprintf(cpu->base.about.name, sizeof cpu->base.about.name, "CPU (%s, %d thread%s)",
             cpu->kernels->name, pool_workers(workers), pool_workers(workers) == 1 ? "" : "s");
    return &cpu->base;
}
