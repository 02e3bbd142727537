/* gpu_vision.c - a GPU's operations for the vision tower, against the CPU's. */
#include <math.h>

#include "rig.h"

typedef struct {
    int rows, width;
    weight_type type;
} rows_case;

static void unpack(device *d, const void *op)
{
    d->ops->unpack(d, op);
}

static void tower_matmul(device *d, const void *op)
{
    d->ops->tower_matmul(d, op);
}

/* What it overwrites starts as random numbers. */
static matrix unpacked(rig *r, matrix from, weight_type type, int rows, int cols)
{
    matrix to = {.type = type, .rows = rows, .cols = cols};
    size_t room = (size_t)(rows == 1 ? 1 : ROUND_UP(rows, PANEL_ROWS)) * (size_t)cols;
    to.row_bytes = (int)type_bytes(type, (size_t)cols);
    to.data = (const uint8_t *)rig_floats(r, INPUT_NORMAL, room);
    rig_run(r, true, 1, unpack, &(unpack_op){.to = to, .from = from});
    return to;
}

/* The devices' forms of a matrix differ, so it is compared by its products. */
static void unpack_and_multiply(rig *r, const void *parameters)
{
    enum { TOKENS = 5 };
    const rows_case *c = parameters;
    int rows = ROUND_UP(c->rows, QUANT_GROUP), cols = ROUND_UP(c->width, QUANT_GROUP);
    rig_load(r, (model_shape){0}, 1);
    matrix bias = unpacked(r, rig_matrix(r, WEIGHTS_SANE, TYPE_F32, 1, c->rows), TYPE_F32, 1, rows);
    rig_keep(r, "bias", floats(bias), (size_t)rows, 0);
    matrix weights = unpacked(r, rig_matrix(r, WEIGHTS_SANE, c->type, c->rows, c->width),
                              r->device->card ? TYPE_F16 : TYPE_F32, rows, cols);
    matmul_op op = {.in.x = rig_floats(r, INPUT_NORMAL, TOKENS * (size_t)cols),
                    .n_tokens = TOKENS,
                    .count = 1,
                    .prefill = true};
    op.parts[0] = (matmul_part){.weights = weights,
                                .bias = floats(bias),
                                .out = rig_destination(r, OUT_PLAIN, TOKENS, rows)};
    rig_run(r, true, 1, tower_matmul, &op);
    rig_keep_destination(r, op.parts->out, TOKENS, rows, 2 * TILE_ROUNDING);
}

static void layer_norm(device *d, const void *op)
{
    d->ops->layer_norm(d, op);
}

static void norm_rows(rig *r, const void *parameters)
{
    const rows_case *c = parameters;
    rig_load(r, (model_shape){0}, 1);
    layer_norm_op op = {.rows = c->rows, .width = c->width, .step = c->width + 8, .eps = 1e-6f};
    op.out_step = c->width + 16;
    op.x = rig_around(r, 1, 2, (size_t)op.rows * (size_t)op.step);
    op.weights = rig_around(r, 1, 0.2f, (size_t)op.width);
    op.bias = rig_floats(r, INPUT_NORMAL, (size_t)op.width);
    op.out = rig_floats(r, INPUT_NORMAL, (size_t)op.rows * (size_t)op.out_step);
    rig_run(r, true, 1, layer_norm, &op);
    rig_keep(r, "normed", op.out, (size_t)op.rows * (size_t)op.out_step, float_rounding(op.width));
}

static void gelu(device *d, const void *op)
{
    d->ops->gelu(d, op);
}

static void gelu_rows(rig *r, const void *parameters)
{
    const rows_case *c = parameters;
    size_t count = (size_t)c->rows * (size_t)c->width;
    rig_load(r, (model_shape){0}, 1);
    for (int way = 0; way < 4; way++) {
        gelu_op op = {.rows = c->rows, .width = c->width, .exact = way % 2};
        op.x = rig_around(r, 0, way < 2 ? 2 : 100, count);
        rig_run(r, true, 1, gelu, &op);
        rig_keep(r, op.exact ? "by erf" : "by tanh", op.x, count, float_rounding(16));
    }
}

static void patch_attend(device *d, const void *op)
{
    d->ops->patch_attend(d, op);
}

/* Rounding q and k moves a score of the usual size as much as rounding does a weight or a value. */
static void attend_patches(rig *r, const void *parameters)
{
    const patch_shape *s = parameters;
    size_t patches = (size_t)s->patches, half = (size_t)s->head_size / 2;
    int width = s->heads * s->head_size;
    rig_load(r, (model_shape){0}, 1);
    float *turns = rig_host(r, patches * 2 * half * sizeof *turns);
    for (size_t i = 0; i < patches * half; i++) {
        float angle = 3 * random_normal(), *turn = turns + i / half * 2 * half + i % half;
        turn[0] = cosf(angle);
        turn[half] = sinf(angle);
    }
    patch_attend_op op = {.shape = *s, .out_step = width + 8, .qkv_step = 3 * width + 16};
    op.turns = rig_upload(r, turns, patches * 2 * half * sizeof *turns);
    op.qkv = rig_floats(r, INPUT_NORMAL, patches * (size_t)op.qkv_step);
    op.out = rig_alloc(r, MEMORY_DEVICE, patches * (size_t)op.out_step * sizeof *op.out);
    op.scratch = rig_alloc(r, MEMORY_DEVICE, r->device->ops->patch_attend_scratch(r->device, *s));
    rig_run(r, true, 1, patch_attend, &op);
    rig_keep(r, "heads", op.out, patches * (size_t)op.out_step, 2 * TILE_ROUNDING);
}

void check_gpu_vision(const check_options *options)
{
    static const rows_case matrices[] = {
        {144, 72, TYPE_F32}, {24, 4304, TYPE_F16}, {72, 144, TYPE_BF16}, {80, 576, TYPE_Q8_0}};
    for (const rows_case *c = matrices; c < matrices + COUNT_OF(matrices); c++)
        if (case_begin("gpu/vision/matmul/%s, %dx%d", type_table[c->type].name, c->rows, c->width))
            rig_against_cpu(options, unpack_and_multiply, c);

    static const int widths[] = {8, 144, 1152, 4320};
    for (size_t i = 0; i < COUNT_OF(widths); i++) {
        rows_case c = {.rows = 3, .width = widths[i]};
        if (case_begin("gpu/vision/layer_norm/%dx%d", c.rows, c.width))
            rig_against_cpu(options, norm_rows, &c);
        if (case_begin("gpu/vision/gelu/%dx%d", c.rows, c.width))
            rig_against_cpu(options, gelu_rows, &c);
    }

    /* The last takes two launches. */
    static const patch_shape shapes[] = {{4, 2, 72},  {64, 1, 80},    {140, 2, 72},
                                         {68, 1, 64}, {4032, 16, 72}, {9000, 1, 72}};
    for (const patch_shape *s = shapes; s < shapes + COUNT_OF(shapes); s++)
        if ((options->full || s->patches < 1000) &&
            case_begin("gpu/vision/attend/%d patches, %d heads of %d", s->patches, s->heads,
                       s->head_size))
            rig_against_cpu(options, attend_patches, s);
}
