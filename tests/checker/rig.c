#include "rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"
#include "cpu/cpu.h"
#include "device/expert_math.h"
#include "gpu/gpu.h"

struct kept_result {
    kept_result *earlier;
    const char *what;
    size_t count;
    double tolerance;
    float values[];
};

enum { FENCE = 0xff, FENCE_BYTES = OVERREAD };

static error trouble;
static unsigned kept_features = ALL_FEATURES;
static uint64_t variants_launched;

static void insist(bool done)
{
    if (done)
        return;
    case_fail("%s", trouble.text);
    exit(1);
}

/* ---- Devices and memory */

/* Beside an emulator, further workers would mostly spin. */
static pool *shared_workers(void)
{
    static pool *workers;
    if (!workers)
        workers = pool_new(checked_device_is_emulated() ? 1 : 0, AFFINITY_AUTO, &trouble);
    insist(workers);
    return workers;
}

static device *open_device(const char *name)
{
    device *d = strcmp(name, "cpu") != 0 ? gpu_device_new(name, NULL, 0, 0, &trouble)
                                         : cpu_device_new(shared_workers(), NULL, &trouble);
    insist(d);
    d->about.features &= kept_features;
    return d;
}

void rig_keep_features(unsigned features)
{
    kept_features = features;
}

const device_facts *rig_card(const check_options *options)
{
    static device_facts facts;
    if (!facts.lanes) {
        device *d = open_device(options->device);
        facts = d->about;
        d->ops->free(d);
    }
    return &facts;
}

bool rig_has_launched(const gpu_variant *v)
{
    return variants_launched >> gpu_variant_index(v) & 1;
}

void rig_load(rig *r, model_shape shape, int most_rows)
{
    shape.layers = MAX(shape.layers, 1);
    shape.n_hc = MAX(shape.n_hc, 1);
    r->model = (model){.shape = shape, .layers = r->layers, .experts = r->experts};
    device *d = r->device = open_device(r->setup.device);
    device_limits limits = {.tokens = MAX(most_rows, MAX_STEP_TOKENS),
                            .decode_tokens = MAX_STEP_TOKENS,
                            .context = shape.context,
                            .vram_cells = r->staged_cell_bytes ? 0 : shape.context,
                            .cell_bytes = r->staged_cell_bytes};
    r->store = (expert_store){.model = &r->model,
                              .policy = r->setup.experts,
                              .workers = shared_workers(),
                              .notices = &r->notices,
                              .thread = &r->misses};
    pool_claims claims = {.batch = {.tokens = limits.tokens, .depth = limits.context},
                          .prefetch_buffers = 1};
    insist(d->ops->prepare(d, &r->model, limits, &trouble) &&
           dispatch_start(&r->dispatch, d, &r->store, &trouble) &&
           vram_pool_open(&r->pool, &r->dispatch, claims, &trouble) &&
           dispatch_load(&r->dispatch, &trouble) && dispatch_check(&r->dispatch, &trouble));
}

void *rig_host(rig *r, size_t bytes)
{
    void *memory = arena_alloc(&r->host, bytes, 1, &trouble);
    insist(memory);
    return memory;
}

static void copy(rig *r, void *to, const void *from, size_t bytes)
{
    r->device->ops->copy(r->device, to, from, bytes);
}

/* An allocation on a device is slow, so each block is as large as all before it. */
void *rig_alloc(rig *r, memory_kind kind, size_t bytes)
{
    size_t step = ROUND_UP(bytes + FENCE_BYTES, 256);
    if (step > r->room[kind].left) {
        r->room[kind].left = step + r->room[kind].taken + MIB;
        r->room[kind].taken += r->room[kind].left;
        r->room[kind].next =
            r->device->ops->alloc(r->device, kind, r->room[kind].left, "test data", &trouble);
        insist(r->room[kind].next);
    }
    uint8_t *memory = r->room[kind].next, fence[FENCE_BYTES];
    r->room[kind].next += step;
    r->room[kind].left -= step;
    copy(r, memory + bytes, memset(fence, FENCE, sizeof fence), sizeof fence);
    return memory;
}

void *rig_upload(rig *r, const void *from, size_t bytes)
{
    void *memory = rig_alloc(r, MEMORY_DEVICE, bytes);
    copy(r, memory, from, bytes);
    return memory;
}

/* ---- Data */

float *rig_floats(rig *r, input_kind kind, size_t count)
{
    float *x = rig_host(r, count * sizeof *x);
    fill_input(kind, x, count);
    return rig_upload(r, x, count * sizeof *x);
}

float *rig_around(rig *r, float mean, float deviation, size_t count)
{
    float *x = rig_host(r, count * sizeof *x);
    for (size_t i = 0; i < count; i++)
        x[i] = mean + deviation * random_normal();
    return rig_upload(r, x, count * sizeof *x);
}

matrix rig_matrix(rig *r, weights_kind kind, weight_type type, int rows, int cols)
{
    matrix w = {NULL, type, rows, cols, (int)type_bytes(type, (size_t)cols)};
    uint8_t *weights = rig_host(r, matrix_bytes(w));
    fill_weights(kind, type, weights, (size_t)rows * (size_t)cols);
    w.data = rig_upload(r, weights, matrix_bytes(w));
    return w;
}

activation rig_output(rig *r, size_t count)
{
    activation a = {.x = rig_alloc(r, MEMORY_DEVICE, count * sizeof(float))};
    if (r->device->about.has_vram) {
        a.q = rig_alloc(r, MEMORY_DEVICE, count);
        a.scale = rig_alloc(r, MEMORY_DEVICE, count / QUANT_GROUP * sizeof(float));
    }
    return a;
}

static size_t destination_count(destination out, int rows, int width)
{
    return (size_t)rows * (size_t)MAX(out.n_hc, 1) * (size_t)width;
}

destination rig_destination(rig *r, destination_kind kind, int rows, int width)
{
    static const destination kinds[OUT_KINDS] = {
        [OUT_PLAIN] = {.scale = 1},
        [OUT_SCALED] = {.scale = 0.3f},
        [OUT_ADDED] = {.n_hc = 1, .scale = 0.7f},
        [OUT_STREAMS] = {.n_hc = MAX_HC, .scale = 1.1f},
    };
    destination out = kinds[kind];
    out.to = rig_around(r, 0, 0.01f, destination_count(out, rows, width));
    if (kind == OUT_STREAMS)
        out.gain = rig_around(r, 1, 0.2f, destination_count(out, rows, 1));
    return out;
}

activation activation_from(activation a, int row, int width)
{
    size_t at = (size_t)row * (size_t)width;
    return (activation){a.x + at, a.q ? a.q + at : NULL, a.q ? a.scale + at / QUANT_GROUP : NULL};
}

destination destination_from(destination out, int row, int width)
{
    out.to += destination_count(out, row, width);
    if (out.gain)
        out.gain += destination_count(out, row, 1);
    return out;
}

/* ---- Running */

typedef struct {
    device *device;
    rig_work *work;
    const void *op;
} bound_work;

static void issue(void *context)
{
    const bound_work *bound = context;
    bound->device->ops->profile_scope(bound->device, "check");
    bound->work(bound->device, bound->op);
}

static double run_again(rig *r, bool prefill, rig_work *work, const void *op)
{
    device *d = r->device;
    double start = clock_seconds();
    insist(dispatch_run(&r->dispatch, prefill ? 0 : r->last_key, false, issue,
                        &(bound_work){d, work, op}, &trouble) == RUN_DONE);
    return clock_seconds() - start;
}

static void activate(device *d, const void *op)
{
    d->ops->activate(d, op);
}

activation rig_input(rig *r, input_kind kind, int rows, int width)
{
    size_t count = (size_t)rows * (size_t)width;
    activation a = rig_output(r, count);
    run_again(r, true, activate, &(activate_op){a, rig_floats(r, kind, count), NULL, rows, width});
    return a;
}

void rig_run(rig *r, bool prefill, int rows, rig_work *work, const void *op)
{
    if (prefill)
        vram_pool_lend(&r->pool, (batch_size){rows, r->model.shape.context}, 0);
    r->last_key++;
    run_again(r, prefill, work, op);
}

double rig_repeat(rig *r, bool prefill, int rows, rig_work *work, const void *op)
{
    enum { ROUNDS = 5 };
    double best = INFINITY;
    rig_run(r, prefill, rows, work, op);
    for (int round = 0; round < ROUNDS; round++)
        best = fmin(best, run_again(r, prefill, work, op));
    return best;
}

/* ---- Results */

static void fetch(rig *r, const char *what, void *to, const void *from, size_t bytes)
{
    uint8_t fence[FENCE_BYTES];
    copy(r, to, from, bytes);
    copy(r, fence, (const uint8_t *)from + bytes, sizeof fence);
    for (size_t i = 0; i < sizeof fence; i++)
        if (fence[i] != FENCE)
            case_fail("%s: %s wrote %zu bytes past its end", what, r->setup.device, i + 1);
}

void rig_keep(rig *r, const char *what, const float *values, size_t count, double tolerance)
{
    kept_result *kept = rig_host(r, sizeof *kept + count * sizeof *values);
    *kept = (kept_result){r->kept, what, count, tolerance};
    fetch(r, what, kept->values, values, count * sizeof *values);
    r->kept = kept;
}

void rig_keep_destination(rig *r, destination out, int rows, int width, double tolerance)
{
    rig_keep(r, "output", out.to, destination_count(out, rows, width), tolerance);
}

static bool is_int8_form(const float *x, const int8_t *q, float scale)
{
    uint32_t peak = 0;
    for (int i = 0; i < QUANT_GROUP; i++)
        peak = MAX(peak, magnitude(x[i]));
    for (int i = 0; i < QUANT_GROUP; i++)
        if (q[i] != to_int8(x[i], peak))
            return false;
    return scale == group_scale(peak) || (isnan(scale) && isnan(group_scale(peak)));
}

void rig_keep_activation(rig *r, const char *what, activation a, size_t count, double tolerance)
{
    rig_keep(r, what, a.x, count, tolerance);
    if (!a.q)
        return;
    int8_t *q = rig_host(r, count);
    float *scales = rig_host(r, count / QUANT_GROUP * sizeof *scales);
    fetch(r, what, q, a.q, count);
    fetch(r, what, scales, a.scale, count / QUANT_GROUP * sizeof *scales);
    for (size_t at = 0; at < count; at += QUANT_GROUP)
        if (!is_int8_form(r->kept->values + at, q + at, scales[at / QUANT_GROUP]))
            case_fail("%s: the int8 form of group %zu is not that of its floats", what,
                      at / QUANT_GROUP);
}

double float_rounding(int roundings)
{
    return 4 * 0x1p-24 * sqrt(roundings);
}

static double finite_rms(const float *values, size_t count)
{
    double squares = 0;
    for (size_t i = 0; i < count; i++)
        squares += isfinite(values[i]) ? (double)values[i] * values[i] : 0;
    return sqrt(squares / (double)count);
}

static void expect_close(const char *what, const float *got, const kept_result *want)
{
    double rms = finite_rms(want->values, want->count);
    for (size_t i = 0; i < want->count; i++) {
        double wanted = want->values[i], allowed = want->tolerance * (fabs(wanted) + rms);
        bool close = isfinite(wanted) ? fabs(got[i] - wanted) <= allowed : !isfinite(got[i]);
        if (!close)
            case_fail("%s: value %zu is %.9g, not %.9g within %.2g", what, i, got[i], wanted,
                      allowed);
    }
}

static void compare_results(const rig *tested, const rig *reference)
{
    const rig_setup *setup = &tested->setup;
    bool same_device = !strcmp(setup->device, reference->setup.device);
    int index = 0;
    for (const kept_result *kept = reference->kept; kept; kept = kept->earlier)
        index++;
    for (const kept_result *got = tested->kept, *want = reference->kept; want;
         got = got->earlier, want = want->earlier) {
        char what[160];
        int length = snprintf(what, sizeof what, "result %d (%s)", --index, want->what);
        if (tested->model.shape.experts_used)
            snprintf(what + length, sizeof what - (size_t)length, " with %d slots, %g by PCIe",
                     setup->experts.slots, setup->experts.pcie_frac);
        if (same_device || want->tolerance == 0)
            expect_floats(what, got->values, want->values, want->count);
        else
            expect_close(what, got->values, want);
    }
}

static void play(rig *r, scenario *run, const void *parameters, uint64_t seed)
{
    random_restart(seed);
    run(r, parameters);
    if (r->device->about.has_vram)
        variants_launched |= gpu_variants_launched(r->device);
    store_close(&r->store);
    dispatch_free(&r->dispatch);
    r->device->ops->free(r->device);
}

void rig_compare(scenario *run, const void *parameters, const rig_setup *setups, size_t count)
{
    uint64_t seed = random_bits();
    rig reference = {.setup = setups[0]};
    play(&reference, run, parameters, seed);
    for (size_t i = 1; i < count; i++) {
        rig tested = {.setup = setups[i]};
        play(&tested, run, parameters, seed);
        compare_results(&tested, &reference);
        arena_free(&tested.host);
    }
    arena_free(&reference.host);
}

void rig_against_cpu(const check_options *options, scenario *run, const void *parameters)
{
    const rig_setup setups[] = {{.device = "cpu"}, {options->device, .experts.slots = -1}};
    rig_compare(run, parameters, setups, COUNT_OF(setups));
}

void rig_against_single_tokens(const check_options *options, scenario *run, const void *parameters)
{
    const rig_setup setups[] = {{options->device, .experts.slots = -1, .token_by_token = true},
                                {options->device, .experts.slots = -1}};
    rig_compare(run, parameters, setups, COUNT_OF(setups));
}
