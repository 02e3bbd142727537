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

static void unpack_matrix(rig *r, const void *parameters)
{
    const rows_case *c = parameters;
    rig_load(r, (model_shape){0}, 1);
    matrix from = rig_matrix(r, WEIGHTS_SANE, c->type, c->rows, c->width);
    matrix wide = {.type = TYPE_F32, .rows = c->rows + 2, .cols = c->width + 16}, narrow = wide;
    size_t count = (size_t)wide.rows * (size_t)wide.cols;
    wide.row_bytes = narrow.row_bytes = wide.cols * (int)sizeof(float);
    wide.data = (const uint8_t *)rig_floats(r, INPUT_NORMAL, count);
    rig_run(r, true, 1, unpack, &(unpack_op){.to = wide, .from = from});
    rig_keep(r, "floats", floats(wide), count, 0x1p-30); /* a zero may have either sign */

    /* F16 is compared after widening it again. */
    narrow.type = r->device->card ? TYPE_F16 : TYPE_F32;
    narrow.data = (const uint8_t *)rig_floats(r, INPUT_NORMAL, count);
    rig_run(r, true, 1, unpack, &(unpack_op){.to = narrow, .from = from});
    rig_run(r, true, 1, unpack, &(unpack_op){.to = wide, .from = narrow});
    rig_keep(r, "halves", floats(wide), count, 0x1p-11);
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
    static const rows_case matrices[] = {{1, 144, TYPE_F32},  {5, 72, TYPE_F32},
                                         {3, 4304, TYPE_F16}, {3, 4304, TYPE_BF16},
                                         {5, 96, TYPE_Q8_0},  {2, 4608, TYPE_Q8_0}};
    for (const rows_case *c = matrices; c < matrices + COUNT_OF(matrices); c++)
        if (case_begin("gpu/vision/unpack/%s, %dx%d", type_table[c->type].name, c->rows, c->width))
            rig_against_cpu(options, unpack_matrix, c);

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
