/* encode.c - the tower runs in stages: the embedding, each block, and the merger.
 *
 * A card gets a stage's weights as the file has them, while it computes the stage before. Every
 * device then unpacks them to the form that it multiplies fastest, so the file's type changes
 * neither the kernels nor their speed. */
#include "engine/vision/encode.h"

#include <stdlib.h>

#include "engine/internal.h"
#include "engine/vision/patches.h"

typedef union {
    tower_embedding embedding;
    tower_block block;
    tower_merger merger;
} stage_weights;

typedef struct {
    const tower *tower;
    device *d;
    patch_shape shape;
    int stage;

    uint8_t *arrived, *unpacked; /* a stage's weights, before and after */
    patch_inputs in;
    float *normed; /* also attention's output, which relies on the norm's zeros for padding */
    float *wide;   /* q, k and v, or the inside of a feed-forward */
    float *rows;
    void *scratch;
} encoding;

#define ISSUE(e, operation, ...) (e)->d->ops->operation((e)->d, __VA_ARGS__)

/* ---- Weights */

static int last_stage(const tower *t)
{
    return t->n_blocks + 1;
}

/* The matrices that a stage does not have are absent. */
static stage_weights weights_of(const tower *t, int stage)
{
    stage_weights w = {.block = {.attention_norm.weights.data = NULL}};
    if (!stage)
        w.embedding = t->embedding;
    else if (stage < last_stage(t))
        w.block = t->blocks[stage - 1];
    else
        w.merger = t->merger;
    return w;
}

static matrix cut_unpacked(const device *d, matrix w, bump *c)
{
    bool is_vector = w.rows == 1;
    matrix form = {.type = d->card && !is_vector ? TYPE_F16 : TYPE_F32,
                   .rows = is_vector ? 1 : padded(w.rows),
                   .cols = padded(w.cols)};
    form.row_bytes = (int)type_bytes(form.type, (size_t)form.cols);
    form.data = bump_alloc(c, (size_t)(is_vector ? 1 : ROUND_UP(w.rows, PANEL_ROWS)) *
                                  (size_t)form.row_bytes);
    return form;
}

static void send_weights(const encoding *e, int stage)
{
    stage_weights all = weights_of(e->tower, stage);
    bump arrived = {.block = e->arrived};
    EACH_MATRIX(w, &all)
        if (w->data)
            e->d->card->start_copy(e->d, bump_alloc(&arrived, matrix_bytes(*w)), w->data,
                                   matrix_bytes(*w));
}

/* Cuts the room for a stage's weights. Given a block, it also unpacks them. */
static stage_weights unpack_weights(const encoding *e, int stage, bump *arrived, bump *unpacked)
{
    stage_weights all = weights_of(e->tower, stage);
    EACH_MATRIX(w, &all) {
        if (!w->data)
            continue;
        unpack_op op = {.to = cut_unpacked(e->d, *w, unpacked), .from = *w};
        if (e->d->card)
            op.from.data = bump_alloc(arrived, matrix_bytes(*w));
        if (op.to.data)
            ISSUE(e, unpack, &op);
        *w = op.to;
    }
    return all;
}

/* ---- The maths */

static destination into(float *rows)
{
    return (destination){.to = rows, .scale = 1};
}

static destination onto_residual(const encoding *e)
{
    return (destination){.to = e->in.residual, .n_hc = 1, .scale = 1};
}

static void linear(const encoding *e, affine w, float *x, int rows, destination out)
{
    ISSUE(e, tower_matmul,
          &(matmul_op){.in.x = x,
                       .n_tokens = rows,
                       .count = 1,
                       .prefill = true,
                       .parts = {{.weights = w.weights, .bias = floats(w.bias), .out = out}}});
}

static void normalise(const encoding *e, affine w, int out_step)
{
    ISSUE(e, layer_norm,
          &(layer_norm_op){.out = e->normed,
                           .x = e->in.residual,
                           .weights = floats(w.weights),
                           .bias = floats(w.bias),
                           .rows = e->shape.patches,
                           .width = e->tower->width,
                           .step = padded(e->tower->width),
                           .out_step = out_step,
                           .eps = e->tower->eps});
}

static void embed(const encoding *e, const tower_embedding *w)
{
    linear(e, w->first_frame, e->in.pixels, e->shape.patches, onto_residual(e));
    linear(e, (affine){.weights = w->second_frame}, e->in.pixels, e->shape.patches,
           onto_residual(e));
}

static void run_block(const encoding *e, const tower_block *w)
{
    int patches = e->shape.patches, step = padded(e->tower->width);
    normalise(e, w->attention_norm, step);
    linear(e, w->qkv, e->normed, patches, into(e->wide));
    ISSUE(e, profile_scope, "tower attention");
    ISSUE(e, patch_attend,
          &(patch_attend_op){.shape = e->shape,
                             .out = e->normed,
                             .qkv = e->wide,
                             .turns = e->in.turns,
                             .out_step = step,
                             .qkv_step = w->qkv.weights.rows,
                             .scratch = e->scratch});
    ISSUE(e, profile_scope, "tower");
    linear(e, w->out, e->normed, patches, onto_residual(e));
    normalise(e, w->ffn_norm, step);
    linear(e, w->up, e->normed, patches, into(e->wide));
    ISSUE(e, gelu, &(gelu_op){.x = e->wide, .rows = patches, .width = w->up.weights.rows});
    linear(e, w->down, e->wide, patches, onto_residual(e));
}

/* Without padding, the normed patches of a token are one row. */
static void merge(const encoding *e, const tower_merger *w)
{
    int tokens = e->shape.patches / TOKEN_PATCHES;
    normalise(e, w->norm, e->tower->width);
    linear(e, w->up, e->normed, tokens, into(e->wide));
    ISSUE(e, gelu,
          &(gelu_op){.x = e->wide, .rows = tokens, .width = w->up.weights.rows, .exact = true});
    linear(e, w->down, e->wide, tokens, into(e->rows));
}

static void issue_stage(void *context)
{
    const encoding *e = context;
    ISSUE(e, profile_scope, "tower weights");
    if (e->d->card)
        e->d->card->follow(e->d, QUEUE_MAIN);
    stage_weights w =
        unpack_weights(e, e->stage, &(bump){.block = e->arrived}, &(bump){.block = e->unpacked});
    if (e->d->card)
        e->d->card->follow(e->d, QUEUE_SIDE); /* the next weights may now take their place */
    ISSUE(e, profile_scope, "tower");
    if (!e->stage)
        embed(e, &w.embedding);
    else if (e->stage < last_stage(e->tower))
        run_block(e, &w.block);
    else
        merge(e, &w.merger);
}

/* ---- Memory, and the whole pass */

static size_t rows_bytes(const encoding *e)
{
    return (size_t)(e->shape.patches / TOKEN_PATCHES) * (size_t)e->tower->merger.down.weights.rows *
           sizeof(float);
}

static void lay_out(encoding *e, bump *c)
{
    const tower *t = e->tower;
    size_t patches = (size_t)e->shape.patches, most_arrived = 0, most_unpacked = 0;
    for (int stage = 0; stage <= last_stage(t); stage++) {
        bump arrived = {0}, unpacked = {0};
        unpack_weights(e, stage, &arrived, &unpacked);
        most_arrived = MAX(most_arrived, arrived.used);
        most_unpacked = MAX(most_unpacked, unpacked.used);
    }
    e->arrived = bump_alloc(c, most_arrived);
    e->unpacked = bump_alloc(c, most_unpacked);
    e->in = lay_out_patches(t, c, e->shape.patches);
    e->normed = BUMP_NEW(c, float, (size_t)padded(t->width) * patches);
    e->wide = BUMP_NEW(c, float, (size_t)padded(MAX(3 * t->width, t->ffn_width)) * patches);
    e->rows = bump_alloc(c, rows_bytes(e));
    e->scratch = bump_alloc(c, e->d->ops->patch_attend_scratch(e->d, e->shape));
}

static bool send_patches(const encoding *e, const image *picture, pool *workers, error *err)
{
    bump size = {0};
    lay_out_patches(e->tower, &size, e->shape.patches);
    bump host = {.block = malloc(size.used)};
    if (!host.block)
        return error_set(err, "out of memory for a picture");
    patches_write(e->tower, picture, lay_out_patches(e->tower, &host, e->shape.patches), workers);
    ISSUE(e, copy, e->in.pixels, host.block, size.used);
    free(host.block);
    return true;
}

static bool run_stages(encoding *e, const picture_encoder *with, error *err)
{
    if (e->d->card)
        send_weights(e, 0);
    for (; e->stage <= last_stage(e->tower); e->stage++) {
        ISSUE(e, run, 0, issue_stage, e);
        if (e->d->card && e->stage < last_stage(e->tower))
            send_weights(e, e->stage + 1);
        if (!ISSUE(e, finish, err))
            return false;
        if (with->goes_on && !with->goes_on(with->context))
            return error_set(err, "the prompt was cancelled");
    }
    return watch_check(e->tower->file->shards, err);
}

picture_encoder engine_picture_encoder(engine *e)
{
    return (picture_encoder){
        .tower = e->model->tower, .vram = &first_shard(e)->pool, .workers = e->workers};
}

bool encode_picture(const picture_encoder *with, const image *picture, float *rows, error *err)
{
    const tower *t = with->tower;
    encoding e = {.tower = t,
                  .d = with->vram->experts->device,
                  .shape = {.patches = count_patches(t, picture->size),
                            .heads = t->heads,
                            .head_size = t->width / t->heads}};
    bump size = {0};
    lay_out(&e, &size);
    void *lent = vram_pool_lend_alone(with->vram, size.used);
    void *own = lent ? NULL
                     : ISSUE(&e, alloc, MEMORY_DEVICE, size.used + OVERREAD,
                             "a picture (see --image-max-tokens)", err);
    if (!lent && !own)
        return false;
    lay_out(&e, &(bump){.block = lent ? lent : own});
    bool ok = send_patches(&e, picture, with->workers, err) && run_stages(&e, with, err);
    if (ok)
        ISSUE(&e, copy, rows, e.rows, rows_bytes(&e));
    if (e.d->card)
        e.d->card->wait(e.d, QUEUE_SIDE);
    ISSUE(&e, release, own);
    return ok;
}
