/* gpu_matmul.c - a GPU's dense matmuls: against the CPU's, and their speed. */
#include <stdio.h>
#include <string.h>

#include "gpu/matmul/args.h"
#include "rig.h"

/* Each matrix has the next kind of destination, and every other one a bias. */
typedef struct {
    int rows, cols;
    bool prefill;
    input_kind input;
    weights_kind weights;
    destination_kind first_destination;
    struct {
        weight_type type;
        int rows; /* 0 ends the list */
    } matrices[MAX_MATMULS];
} matmul_case;

static void matmul(device *d, const void *op)
{
    d->ops->matmul(d, op);
}

static void matmul_tokens(rig *r, matmul_op op, int first, int rows)
{
    op.n_tokens = rows;
    op.in = activation_from(op.in, first, op.parts->weights.cols);
    for (matmul_part *p = op.parts; p < op.parts + op.count; p++)
        p->out = destination_from(p->out, first, p->weights.rows);
    rig_run(r, op.prefill, rows, matmul, &op);
}

static double tolerance_of(matrix w, bool prefill)
{
    if (!TYPE_IS_FLOAT(w.type))
        return 0;
    return prefill ? TILE_ROUNDING : float_rounding(w.cols);
}

static void multiply(rig *r, const void *parameters)
{
    const matmul_case *c = parameters;
    rig_load(r, (model_shape){.hidden = c->cols}, c->rows);
    matmul_op op = {rig_input(r, c->input, c->rows, c->cols), c->rows, .prefill = c->prefill};
    for (; op.count < MAX_MATMULS && c->matrices[op.count].rows; op.count++) {
        matmul_part *p = &op.parts[op.count];
        int width = c->matrices[op.count].rows, kind = (int)c->first_destination + op.count;
        p->weights = rig_matrix(r, c->weights, c->matrices[op.count].type, width, c->cols);
        p->bias = op.count % 2 ? rig_around(r, 0, 0.1f, (size_t)width) : NULL;
        p->out = rig_destination(r, kind % OUT_KINDS, c->rows, width);
    }
    int step = r->setup.token_by_token ? 1 : c->rows;
    for (int first = 0; first < c->rows; first += step)
        matmul_tokens(r, op, first, step);
    for (const matmul_part *p = op.parts; p < op.parts + op.count; p++)
        rig_keep_destination(r, p->out, c->rows, p->weights.rows,
                             tolerance_of(p->weights, c->prefill));
}

static int odd_cols(weight_type type, int size)
{
    int block = MAX(type_table[type].block_weights, QUANT_GROUP);
    return block * (size / block | 1);
}

static const char *role(bool prefill)
{
    return prefill ? "prefill" : "decode";
}

static void check_row_counts(const check_options *options, weight_type type, bool prefill)
{
    static const int counts[2][12] = {{1, 2, 3, 4, 5, 6, 7, 8, 13, MAX_STEP_TOKENS},
                                      {1, 16, 17, 70, 129, 300}};
    for (const int *rows = counts[prefill]; *rows && (options->full || *rows < 2 * TILE_TOKENS);
         rows++) {
        if (!case_begin("gpu/matmul/%s/%s of %d", type_table[type].name, role(prefill), *rows))
            continue;
        matmul_case c = {*rows, odd_cols(type, *rows % 2 ? 160 : 600), prefill,
                         .first_destination = *rows % OUT_KINDS,
                         .matrices = {{type, *rows == 17 ? 131 : 37}, {type, 6}}};
        rig_against_cpu(options, multiply, &c);
    }
}

/* Only where bits must agree, since a tolerance means little across the whole range of floats. */
static void check_extremes(const check_options *options, weight_type type, int rows)
{
    for (input_kind input = 0; input < INPUT_KINDS; input++)
        for (weights_kind weights = 0; weights < WEIGHTS_KINDS; weights++) {
            bool wanted = options->full || (input + (unsigned)rows) % WEIGHTS_KINDS == weights;
            matmul_case c = {rows,    odd_cols(type, 256),     rows > MAX_WINDOW, input,
                             weights, .matrices = {{type, 19}}};
            if (wanted && case_begin("gpu/matmul/%s/%d rows, %s by %s", type_table[type].name, rows,
                                     weights_kind_names[weights], input_kind_names[input]))
                rig_against_cpu(options, multiply, &c);
        }
}

/* Several types share a call, and no row's bits depend on the others. */
static void check_mixed(const check_options *options, weight_type type, bool prefill)
{
    matmul_case c = {prefill ? 18 : 6, 256, prefill, .first_destination = OUT_ADDED};
    for (int i = 0; i < MAX_MATMULS; i++) {
        c.matrices[i].type = ((int)type + 4 * i) % TYPE_COUNT;
        c.matrices[i].rows = 9 + 5 * i;
    }
    if (!case_begin("gpu/matmul/%s and others/%s", type_table[type].name, role(prefill)))
        return;
    rig_against_cpu(options, multiply, &c);
    rig_against_single_tokens(options, multiply, &c);
}

/* A work-group has several tiles, the last of them short. */
static void check_streamed(const check_options *options, int tokens)
{
    matmul_case c = {tokens, 1024, .first_destination = OUT_ADDED,
                     .matrices = {{TYPE_Q8_0, options->full ? 20001 : 701}, {TYPE_Q5_1, 67}}};
    if (case_begin("gpu/matmul/streamed/%d tokens", tokens))
        rig_against_cpu(options, multiply, &c);
}

static const struct {
    int rows, cols;
} real_shapes[] = {{10240, 2560}, {2560, 6144}, {512, 2560}, {320, 10240}, {10240, 320}};

static void check_real_shapes(const check_options *options, weight_type type)
{
    static const int counts[] = {1, 4, 8, 150};
    for (size_t s = 0; s < COUNT_OF(real_shapes); s++)
        for (size_t i = 0; i < COUNT_OF(counts); i++) {
            matmul_case c = {counts[i], real_shapes[s].cols, counts[i] > MAX_WINDOW,
                             .first_destination = s % OUT_KINDS,
                             .matrices = {{type, real_shapes[s].rows}}};
            if (c.cols % type_table[type].block_weights == 0 &&
                case_begin("gpu/matmul/%s/real %dx%d by %d", type_table[type].name,
                           real_shapes[s].rows, c.cols, c.rows))
                rig_against_cpu(options, multiply, &c);
        }
}

void check_gpu_matmul(const check_options *options)
{
    static const int extreme_rows[] = {1, 5, 18};
    for (int tokens = 1; tokens <= 5; tokens += 2)
        check_streamed(options, tokens);
    for (weight_type type = 0; type < TYPE_COUNT; type++) {
        for (int prefill = 0; prefill < 2; prefill++) {
            check_row_counts(options, type, prefill);
            if (options->full || type < 4)
                check_mixed(options, type, prefill);
        }
        for (size_t i = 0; !TYPE_IS_FLOAT(type) && i < COUNT_OF(extreme_rows); i++)
            check_extremes(options, type, extreme_rows[i]);
        if (options->full)
            check_real_shapes(options, type);
    }
}

/* ---- Timing: one run multiplies by each of many copies, so that no cache holds the weights. */

typedef struct {
    matmul_op op;
    int copies;
} timed_matmuls;

static void multiply_copies(device *d, const void *context)
{
    const timed_matmuls *t = context;
    matmul_op op = t->op;
    for (int i = 0; i < t->copies; i++) {
        d->ops->matmul(d, &op);
        op.parts->weights.data += ROUND_UP(matrix_bytes(op.parts->weights), 256);
    }
}

static void time_shape(rig *r, const void *parameters)
{
    enum { COLD_BYTES = 256 << 20, PREFILL_COPIES = 4 };
    static const int windows[] = {1, 4, 8};
    const matmul_case *c = parameters;
    rig_load(r, (model_shape){.hidden = c->cols}, c->rows);
    device *d = r->device;
    matrix w = rig_matrix(r, WEIGHTS_SANE, c->matrices->type, c->matrices->rows, c->cols);
    size_t bytes = matrix_bytes(w), step = ROUND_UP(bytes, 256);
    timed_matmuls t = {{rig_input(r, INPUT_NORMAL, c->rows, c->cols), .count = 1},
                       (int)MAX(COLD_BYTES / step, PREFILL_COPIES)};
    uint8_t *copies = rig_alloc(r, MEMORY_DEVICE, (size_t)t.copies * step);
    for (size_t i = 0; i < (size_t)t.copies; i++)
        d->ops->copy(d, copies + i * step, w.data, bytes);
    w.data = copies;
    float *out = rig_alloc(r, MEMORY_DEVICE, (size_t)c->rows * (size_t)w.rows * sizeof *out);
    t.op.parts[0] = (matmul_part){w, NULL, {.to = out, .scale = 1}};

    char line[160];
    int length = 0;
    for (size_t i = 0; i < COUNT_OF(windows); i++) {
        t.op.n_tokens = windows[i];
        double seconds = rig_repeat(r, false, t.op.n_tokens, multiply_copies, &t) / t.copies;
        length += snprintf(line + length, sizeof line - (size_t)length, "%d: %5.1f us %4.0f GB/s  ",
                           t.op.n_tokens, seconds * 1e6, (double)bytes / seconds * 1e-9);
    }
    t.op.n_tokens = c->rows;
    t.op.prefill = true;
    t.copies = PREFILL_COPIES;
    double seconds = rig_repeat(r, true, c->rows, multiply_copies, &t) / t.copies;
    case_note("%s%d: %5.0f us %4.0f TOP/s", line, c->rows, seconds * 1e6,
              2e-12 * c->rows * w.rows * w.cols / seconds);
}

void time_gpu_matmul(const check_options *options)
{
    if (checked_device_is_emulated())
        return;
    for (weight_type type = 0; type < TYPE_COUNT; type++)
        for (size_t s = 0; s < COUNT_OF(real_shapes); s++) {
            matmul_case c = {2048, real_shapes[s].cols, .matrices = {{type, real_shapes[s].rows}}};
            if (c.cols % type_table[type].block_weights == 0 &&
                case_begin("gpu/matmul/%s/%dx%d", type_table[type].name, real_shapes[s].rows,
                           c.cols))
                rig_compare(time_shape, &c, &(rig_setup){.device = options->device}, 1);
        }
}
