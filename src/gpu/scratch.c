/* scratch.c - the kernels' working memory for a batch. */
#include "gpu/internal.h"

int gpu_h_step(const gpu_device *g)
{
    const model_shape *s = &g->model->shape;
    return s->experts_used ? MAX(s->expert_width, s->dense_width) : 0;
}

/* A prompt's row reads about this many cells, so a copy of fewer for each row is the cheaper. */
enum { CELLS_FOR_A_ROW = 2048 };

/* The room is taken even if it is too small, so that no batch needs more than the largest. */
static void carve_staged_kv(const gpu_device *g, carver *c, batch_size size, gpu_scratch *s)
{
    size_t cells = ROUND_UP((size_t)size.depth, KV_LINE),
           most = (size_t)size.rows * CELLS_FOR_A_ROW;
    uint8_t *room = carve(c, MIN(cells, most) * (size_t)g->limits.cell_bytes);
    s->staged_kv = cells <= most ? room : NULL;
}

static void carve_attention(const gpu_device *g, carver *c, batch_size size, bool prompt,
                            gpu_scratch *s)
{
    const attention_shape *a = &g->model->shape.attention;
    size_t rows = (size_t)MIN(size.rows, ATTEND_ROWS);
    size_t parts = rows * (size_t)a->heads * (size_t)gpu_attend_splits(g, prompt);
    s->max_blocks = a->index_heads ? size.depth / a->index_block : 0;
    s->scores = CARVE(c, float, rows *(size_t)s->max_blocks);
    s->chosen = CARVE(c, int32_t, rows * (size_t)a->index_budget);
    s->attend_partial = CARVE(c, float, parts *(size_t)a->head_size);
    s->attend_softmax = CARVE(c, float, parts * 2);
    if (prompt && size.depth > g->limits.near_cells)
        carve_staged_kv(g, c, size, s);
}

static void carve_delta(const gpu_device *g, carver *c, size_t rows, gpu_scratch *s)
{
    const delta_shape *d = &g->model->shape.delta;
    s->delta_qkv = CARVE(c, float, (size_t)(2 * d->key_heads + d->value_heads) * DELTA_SIZE * rows);
    s->delta_rates = CARVE(c, float, (size_t)d->value_heads * 4 * rows);
}

static void carve_mixer(const gpu_device *g, carver *c, size_t rows, bool prompt, gpu_scratch *s)
{
    const model_shape *shape = &g->model->shape;
    size_t streams = rows * (size_t)shape->streams, rank = (size_t)shape->mixer_rank;
    s->mix_partial = CARVE(c, float, (rank + MIX_EXTRA) * streams);
    if (!prompt)
        return;
    s->mix_normed = CARVE(c, uint16_t, (size_t)shape->hidden * streams);
    s->mix_low = CARVE(c, uint16_t, rank * rows);
}

static void carve_experts(const gpu_device *g, carver *c, size_t rows, bool tiled, gpu_scratch *s)
{
    const model_shape *shape = &g->model->shape;
    size_t pairs = rows * (size_t)shape->experts_used, uses = pairs + rows;
    size_t values = uses * (size_t)gpu_h_step(g);
    s->picks = CARVE(c, int32_t, pairs);
    s->routes = CARVE(c, float, pairs);
    s->jobs = CARVE(c, gpu_job, MAX_EXPERTS + 1);
    s->uses = CARVE(c, expert_use, uses);
    s->h.x = CARVE(c, float, values);
    if (g->base.checked_handshake) {
        s->draft.head = CARVE(c, mailbox_head, 1);
        s->draft.uses = CARVE(c, expert_use, pairs);
    }
    if (!tiled)
        return;
    s->pieces = CARVE(c, job_piece, MAX_EXPERTS + 1 + uses / TILE_TOKENS);
    s->up = CARVE(c, float, values);
    s->h.q = CARVE(c, int8_t, values);
    s->h.scale = CARVE(c, float, values / GROUP);
}

gpu_scratch gpu_carve_scratch(const gpu_device *g, carver *c, batch_size size, bool prompt)
{
    const model_shape *shape = &g->model->shape;
    int rows = size.rows;
    gpu_scratch s = {0};
    if (shape->experts_used)
        s.sums = CARVE(c, int64_t, (size_t)rows * (size_t)shape->hidden);
    carver attention = *c, delta = *c, mixer = *c; /* these and the experts take turns */
    carve_attention(g, &attention, size, prompt, &s);
    if (prompt)
        carve_delta(g, &delta, (size_t)rows, &s);
    if (prompt && shape->mixer_rank && g->facts.matrix_tiles)
        carve_mixer(g, &mixer, (size_t)rows, true, &s);
    if (shape->experts_used)
        carve_experts(g, c, (size_t)rows, prompt && gpu_has_tiles(g), &s);
    c->used = MAX(MAX(c->used, mixer.used), MAX(attention.used, delta.used));
    if (prompt && g->experts.can_miss && rows >= STAGED_ROWS)
        s.staging = carve(c, staging_bytes(g->model));
    if (!prompt) {
        carve_mixer(g, c, (size_t)rows, false, &s);
        s.peaks = CARVE(c, float, rows *DIV_UP(shape->vocabulary, SLICE));
    }
    return s;
}
