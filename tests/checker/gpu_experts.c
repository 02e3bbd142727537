/* gpu_experts.c - a layer of experts gives the same bits wherever each expert runs.
 *
 * Route weights come from expf, which differs between devices. So the CPU device is the reference
 * where the chosen logits are equal, and the GPU with every expert resident is elsewhere. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "rig.h"

typedef enum {
    LOGITS_EVEN,    /* the best are equal, and often more than are used */
    LOGITS_VARIED,  /* a few experts are favoured */
    LOGITS_AWKWARD, /* each row has its own trouble: see awkward_logit */
} logits_kind;

typedef struct {
    weight_type gate, up, down;
} expert_types;

typedef struct {
    int hidden, width, shared_width, experts, used, layers;
    expert_types types, shared_types;
    bool merged; /* each expert's gate and up lie together */
    input_kind input;
    weights_kind weights;
    logits_kind logits;
    int batches[10]; /* rows of each window, or negated, of each prefill; 0 ends the list */
} experts_case;

/* On pages of its own, since a GPU may pin them. */
static matrix stack(rig *r, const experts_case *c, weight_type type, int rows, int cols)
{
    enum { PAGE = 4096 };
    matrix w = {NULL, type, rows, cols, (int)type_bytes(type, (size_t)cols)};
    uint8_t *weights = rig_host(r, (size_t)c->experts * matrix_bytes(w) + 2 * PAGE + OVERREAD);
    weights += PAGE - (uintptr_t)weights % PAGE;
    fill_weights(c->weights, type, weights, (size_t)c->experts * (size_t)rows * (size_t)cols);
    w.data = weights;
    return w;
}

static expert_set make_experts(rig *r, const experts_case *c)
{
    expert_weights e;
    e.gate = stack(r, c, c->types.gate, c->width << c->merged, c->hidden);
    e.up = c->merged ? e.gate : stack(r, c, c->types.up, c->width, c->hidden);
    e.down = stack(r, c, c->types.down, c->hidden, c->width);
    expert_set set = {c->experts, e, matrix_bytes(e.gate), matrix_bytes(e.up),
                      matrix_bytes(e.down)};
    set.first.gate.rows = set.first.up.rows = c->width;
    if (c->merged)
        set.first.up.data += matrix_bytes(set.first.gate);
    return set;
}

static float awkward_logit(int trouble, int expert, int experts)
{
    switch (trouble % 9) {
    case 0:
        return (float)random_below(3);
    case 1:
        return expert == experts - 1 ? NAN : random_normal();
    case 2:
        return random_below(2) ? 0.f : -0.f;
    case 3:
        return (float)expert / 64; /* the best come last */
    case 4:
        return NAN;
    case 5:
        return expert % 64 == 7 ? 9 + random_normal() : -INFINITY;
    case 6:
        return -INFINITY;
    case 7:
        return -1000 - (float)random_below(50);
    default:
        return random_below(8) ? random_normal() : INFINITY;
    }
}

static const float *make_logits(rig *r, const experts_case *c, int rows)
{
    size_t count = (size_t)rows * (size_t)c->experts;
    float *logits = rig_host(r, count * sizeof *logits), *row = logits;
    for (int t = 0, trouble = random_below(9); t < rows; t++, row += c->experts) {
        for (int e = 0; e < c->experts; e++)
            row[e] = c->logits == LOGITS_AWKWARD ? awkward_logit(trouble + t, e, c->experts)
                                                 : random_normal() + (e % 5 == 4 ? 1.f : 0.f);
        int best = c->logits == LOGITS_EVEN ? MIN(c->used + t % 2, c->experts) : 0;
        while (best) {
            float *logit = row + random_below(c->experts);
            best -= *logit != 10;
            *logit = 10;
        }
    }
    return rig_upload(r, logits, count * sizeof *logits);
}

typedef struct {
    expert_dispatch *dispatch;
    experts_op op;
} dispatched;

static void run_experts(device *d, const void *work)
{
    (void)d;
    const dispatched *layer = work;
    dispatch_experts(layer->dispatch, layer->op);
}

static void run_rows(rig *r, experts_op op, int first, int rows)
{
    op.n_tokens = rows;
    op.in = activation_from(op.in, first, r->model.shape.hidden);
    op.out = destination_from(op.out, first, r->model.shape.hidden);
    op.logits += (size_t)first * (size_t)r->experts->count;
    op.shared_logit = op.shared_logit ? op.shared_logit + first : NULL;
    rig_run(r, op.prefill, rows, run_experts, &(dispatched){&r->dispatch, op});
}

/* `op` holds the shared expert. */
static void run_batch(rig *r, const experts_case *c, experts_op op, int index)
{
    bool exact = c->logits == LOGITS_EVEN;
    op.prefill = c->batches[index] < 0;
    op.n_tokens = op.prefill ? -c->batches[index] : c->batches[index];
    op.in = rig_input(r, c->input, op.n_tokens, c->hidden);
    op.logits = make_logits(r, c, op.n_tokens);
    op.out = rig_destination(r, (OUT_KINDS - 1 + index) % OUT_KINDS, op.n_tokens, c->hidden);
    if (c->shared_width && index % 3 != 1)
        op.shared_logit = rig_around(r, 0, exact ? 0 : 1, (size_t)op.n_tokens);
    int step = r->setup.token_by_token ? 1 : op.n_tokens;
    for (int first = 0; first < op.n_tokens; first += step)
        run_rows(r, op, first, step);
    /* A route that is off in its last bit may also move each part by a step of the fixed point,
     * which is about as much again in the smallest experts here. */
    rig_keep_destination(r, op.out, op.n_tokens, c->hidden,
                         exact ? 0 : float_rounding(64 * c->used));
}

/* Without this, a device that ignored the policy would pass. */
static void check_places(rig *r, int experts)
{
    expert_settings policy = r->setup.experts;
    routing_state n = dispatch_count(&r->dispatch);
    bool all = policy.slots < 0 || policy.slots >= experts;
    bool right = (policy.slots ? n.hit : !n.hit) &&
                 (all ? !n.copied && !n.on_cpu : n.copied || n.on_cpu) &&
                 (policy.pcie_frac != 0 || !n.copied) &&
                 (policy.pcie_frac != 1 || !n.on_cpu || !r->store.pinned_bytes);
    if (!right)
        case_fail("%d slots, %g by PCIe: %" PRIu64 " hits, %" PRIu64 " copied, %" PRIu64
                  " on the CPU. %s",
                  policy.slots, policy.pcie_frac, n.hit, n.copied, n.on_cpu, r->notices.text);
}

static void run_layers(rig *r, const void *parameters)
{
    const experts_case *c = parameters;
    int layers = MAX(c->layers, 1), most_rows = 0;
    for (int layer = 0; layer < layers; layer++)
        r->experts[layer] = make_experts(r, c);
    for (const int *rows = c->batches; *rows; rows++)
        most_rows = MAX(most_rows, -*rows);
    rig_load(r,
             (model_shape){.layers = layers,
                           .hidden = c->hidden,
                           .experts_used = c->used,
                           .expert_width = c->width,
                           .dense_width = c->shared_width},
             most_rows);
    experts_op op = {0};
    if (c->shared_width) {
        op.gate = rig_matrix(r, c->weights, c->shared_types.gate, c->shared_width, c->hidden);
        op.up = rig_matrix(r, c->weights, c->shared_types.up, c->shared_width, c->hidden);
        op.down = rig_matrix(r, c->weights, c->shared_types.down, c->hidden, c->shared_width);
    }
    for (int index = 0; c->batches[index]; index++)
        for (op.layer = 0; op.layer < layers; op.layer++)
            run_batch(r, c, op, index);
    if (r->device->about.has_vram)
        check_places(r, layers * c->experts);
}

static void compare_places(const check_options *options, const experts_case *c, bool all_places)
{
    int half = MAX(c->layers, 1) * c->experts / 2;
    const expert_settings policies[] = {{.slots = -1},
                                        {.slots = half, .swaps = 2, .pcie_frac = 0.5f},
                                        {.slots = 0},
                                        {.pcie_frac = 1},
                                        {.slots = half, .swaps = 2},
                                        {.slots = half, .pcie_frac = 1},
                                        {.pcie_frac = 0.5f}};
    rig_setup setups[1 + COUNT_OF(policies)] = {{.device = "cpu"}};
    size_t count = all_places ? COUNT_OF(policies) : 2, first = c->logits != LOGITS_EVEN;
    for (size_t i = 0; i < count; i++)
        setups[1 + i] = (rig_setup){.device = options->device, .experts = policies[i]};
    rig_compare(run_layers, c, setups + first, 1 + count - first);
}

static expert_types all_of(weight_type type)
{
    return (expert_types){type, type, type};
}

static experts_case small_case(weight_type type)
{
    int block = MAX(type_table[type].block_weights, QUANT_GROUP);
    return (experts_case){block == QUANT_GROUP ? 96 : block,
                          block,
                          .experts = 4,
                          .used = 2,
                          .types = all_of(type),
                          .merged = type % 2,
                          .batches = {1, 5}};
}

static void check_type(const check_options *options, weight_type type)
{
    const char *name = type_table[type].name;
    experts_case c = small_case(type);
    if (case_begin("gpu/experts/%s/decode", name))
        compare_places(options, &c, options->full);

    c.batches[0] = -130;
    c.batches[1] = 0;
    if ((options->full || !TYPE_IS_FLOAT(type)) && case_begin("gpu/experts/%s/prefill", name))
        rig_against_cpu(options, run_layers, &c);

    for (int i = 1; i < INPUT_KINDS * WEIGHTS_KINDS; i++) {
        c = small_case(type);
        c.input = i % INPUT_KINDS;
        c.weights = i / INPUT_KINDS;
        c.batches[1] = options->full ? 5 : 0;
        c.batches[2] = -130;
        if ((options->full || i == (int)type + 1) &&
            case_begin("gpu/experts/%s/%s by %s", name, weights_kind_names[c.weights],
                       input_kind_names[c.input]))
            rig_against_cpu(options, run_layers, &c);
    }
}

static void check_real_shape(const check_options *options, weight_type type)
{
    bool fits_down = 640 % type_table[type].block_weights == 0;
    experts_case c = {2560,
                      640,
                      640,
                      .experts = 16,
                      .used = 10,
                      .types = {type, type, fits_down ? type : TYPE_IQ4_NL},
                      .shared_types = {TYPE_Q6_K, TYPE_Q5_K, TYPE_Q8_0},
                      .batches = {1, 4, 8, -140}};
    if (case_begin("gpu/experts/%s/real", type_table[type].name))
        compare_places(options, &c, false);
}

static void check_batches(const check_options *options)
{
    static const struct {
        const char *name;
        bool full;
        experts_case c;
    } cases[] = {
        {"swaps",
         false,
         {64, 32, 64, 10, 3, 2, .types = {TYPE_Q4_0, TYPE_Q2_0, TYPE_Q5_1},
          .shared_types = {TYPE_Q8_0, TYPE_Q8_0, TYPE_IQ4_NL}, .batches = {8, 2, 1, -40, 3, 32}}},
        {"floats",
         false,
         {32, 64, 32, 6, 3, 1, .types = {TYPE_F16, TYPE_BF16, TYPE_F32},
          .shared_types = {TYPE_BF16, TYPE_F16, TYPE_Q8_0}, .batches = {7, -33, 1}}},
        {"staged",
         false,
         {32, 32, 32, 4, 1, 1, .types = {TYPE_Q4_0, TYPE_Q4_0, TYPE_Q8_0},
          .shared_types = {TYPE_Q8_0, TYPE_Q8_0, TYPE_Q8_0}, .merged = true,
          .batches = {-2048, 2}}},
        {"streamed",
         false,
         {1024, 96, 0, 3, 1, 1, .types = {TYPE_IQ2_S, TYPE_Q8_0, TYPE_Q8_0},
          .batches = {1, 2, 1, 7}}},
        {"staged, many",
         true,
         {256, 128, 192, 100, 10, 2, .types = {TYPE_IQ3_XXS, TYPE_IQ2_S, TYPE_IQ4_NL},
          .shared_types = {TYPE_Q6_K, TYPE_Q4_K, TYPE_Q8_0},
          .batches = {-2100, 4, -2047, 32, -129, -128, 1}}},
        {"staged floats",
         true,
         {64, 32, 0, 20, 4, 2, .types = {TYPE_F16, TYPE_F16, TYPE_F16}, .batches = {-2048, 8}}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        experts_case c = cases[i].c;
        for (c.logits = LOGITS_EVEN; c.logits <= LOGITS_VARIED; c.logits++)
            if ((options->full || !cases[i].full) &&
                case_begin("gpu/experts/%s/%s", cases[i].name, c.logits ? "varied" : "even"))
                compare_places(options, &c,
                               options->full || (i == 0) == (c.logits == LOGITS_VARIED));
    }
}

static void check_router(const check_options *options, int experts, int used)
{
    experts_case c = {32,
                      32,
                      .experts = experts,
                      .used = used,
                      .types = all_of(TYPE_Q8_0),
                      .logits = LOGITS_AWKWARD,
                      .batches = {1, 2, 3, 4, 5, 6, 7, 8, -35}};
    c.batches[8] = options->full || used < 4 ? c.batches[8] : 0;
    if (!case_begin("gpu/router/%d of %d", used, experts))
        return;
    rig_against_single_tokens(options, run_layers, &c);
    rig_against_cpu(options, run_layers, &c);
}

/* Wide rows of few bits have more terms than 64 KiB of local memory hold for the usual tile. */
static void check_wide(const check_options *options, int hidden, int width)
{
    experts_case c = {hidden,        width, .experts = 1, .used = 1, .types = all_of(TYPE_Q2_0),
                      .batches = {9}};
    if (case_begin("gpu/experts/wide/%dx%d", width, hidden))
        rig_against_cpu(options, run_layers, &c);
}

void check_gpu_experts(const check_options *options)
{
    static const int routers[][2] = {
        {16, MAX_EXPERTS_USED}, {100, 1}, {256, 8}, {512, 10}, {MAX_EXPERTS, 3}};
    for (weight_type type = 0; type < TYPE_COUNT; type++) {
        check_type(options, type);
        if (options->full)
            check_real_shape(options, type);
    }
    check_batches(options);
    check_wide(options, 4096, 64);
    check_wide(options, 64, 1536);
    for (size_t i = 0; i < COUNT_OF(routers); i++)
        check_router(options, routers[i][0], routers[i][1]);
}

/* ---- Timing: a run has several layers' worth of picks, so that no cache holds the weights. */

enum { TIMED_PICKS = 8 };

static void run_picks(device *d, const void *work)
{
    dispatched layer = *(const dispatched *)work;
    for (int i = 0; i < TIMED_PICKS; i++) {
        run_experts(d, &layer);
        layer.op.logits += layer.op.n_tokens * layer.dispatch->store->model->experts->count;
    }
}

static void time_layer(rig *r, const void *parameters)
{
    const experts_case *c = parameters;
    int most_rows = 0;
    for (const int *rows = c->batches; *rows; rows++)
        most_rows = MAX(most_rows, -*rows);
    r->experts[0] = make_experts(r, c);
    rig_load(r,
             (model_shape){.hidden = c->hidden, .experts_used = c->used, .expert_width = c->width},
             most_rows);
    for (const int *rows = c->batches; *rows; rows++) {
        experts_op op = {.prefill = *rows < 0, .n_tokens = MAX(*rows, -*rows)};
        op.in = rig_input(r, INPUT_NORMAL, op.n_tokens, c->hidden);
        op.logits =
            rig_floats(r, INPUT_NORMAL, TIMED_PICKS * (size_t)op.n_tokens * (size_t)c->experts);
        op.out = rig_destination(r, OUT_PLAIN, op.n_tokens, c->hidden);
        dispatched layer = {&r->dispatch, op};
        uint64_t before = dispatch_count(&r->dispatch).bytes_hit;
        rig_run(r, op.prefill, op.n_tokens, run_picks, &layer);
        double bytes = (double)(dispatch_count(&r->dispatch).bytes_hit - before);
        double seconds = rig_repeat(r, op.prefill, op.n_tokens, run_picks, &layer);
        case_note("%4d tokens: %7.1f us %4.0f GB/s", op.n_tokens, seconds / TIMED_PICKS * 1e6,
                  bytes / seconds * 1e-9);
    }
}

/* A quarter of Flash-Next's experts and of its batch, so that each has as many tokens. */
void time_gpu_experts(const check_options *options)
{
    for (weight_type type = 0; type < TYPE_COUNT; type++) {
        experts_case c = small_case(type);
        if (options->full)
            c = (experts_case){
                2560,
                640,
                .experts = 128,
                .used = 10,
                .types = {type, type, 640 % type_table[type].block_weights ? TYPE_IQ4_NL : type},
                .batches = {1, 4, 8, -2048}};
        if (!TYPE_IS_FLOAT(type) && case_begin("gpu/experts/%s/hits", type_table[type].name))
            rig_compare(time_layer, &c, &(rig_setup){options->device, .experts.slots = -1}, 1);
    }
}
