/* scratch.c - the kernels' working memory for a batch. */
#include "gpu/internal.h"

int gpu_h_step(const gpu_device *g)
{
    const model_shape *s = &g->model->shape;
    return s->experts_used ? MAX(s->expert_width, s->dense_width) : 0;
}

/* A prompt's row reads about this many cells, so a copy of fewer for each row is the cheaper. */
enum { CELLS_FOR_A_TOKEN = 2048 };

/* The room is taken even if it is too small, so that no batch needs more than the largest. */
static void lay_out_kv_copy(const gpu_device *g, bump *c, batch_size size, gpu_scratch *s)
{
    size_t cells = ROUND_UP((size_t)size.depth, KV_LINE),
           most = (size_t)size.tokens * CELLS_FOR_A_TOKEN;
    uint8_t *room = bump_alloc(c, MIN(cells, most) * (size_t)g->limits.cell_bytes);
    s->kv_copy = cells <= most ? room : NULL;
}

static void lay_out_attention(const gpu_device *g, bump *c, batch_size size, bool prompt,
                              gpu_scratch *s)
{
    const attention_shape *a = &g->model->shape.attention;
    size_t rows = (size_t)MIN(size.tokens, ATTEND_TOKENS);
    size_t parts = rows * (size_t)a->heads * (size_t)gpu_attend_splits(g, prompt);
    s->max_blocks = a->index_heads ? size.depth / a->index_block : 0;
    s->scores = BUMP_NEW(c, float, rows *(size_t)s->max_blocks);
    s->chosen = BUMP_NEW(c, int32_t, rows * (size_t)a->index_budget);
    s->attend_partial = BUMP_NEW(c, float, parts *(size_t)a->head_size);
    s->attend_softmax = BUMP_NEW(c, float, parts * 2);
    if (prompt && size.depth > g->limits.vram_cells)
        lay_out_kv_copy(g, c, size, s);
}

static void lay_out_delta(const gpu_device *g, bump *c, size_t rows, gpu_scratch *s)
{
    const delta_shape *d = &g->model->shape.delta;
    s->delta_qkv =
        BUMP_NEW(c, float, (size_t)(2 * d->key_heads + d->value_heads) * DELTA_SIZE * rows);
    s->delta_rates = BUMP_NEW(c, float, (size_t)d->value_heads * 4 * rows);
}

static void lay_out_hc(const gpu_device *g, bump *c, size_t rows, bool prompt, gpu_scratch *s)
{
    const model_shape *shape = &g->model->shape;
    size_t streams = rows * (size_t)shape->n_hc, rank = (size_t)shape->hc_rank;
    s->hc_partial = BUMP_NEW(c, float, (rank + HC_EXTRA) * streams);
    if (!prompt)
        return;
    s->hc_normed = BUMP_NEW(c, uint16_t, (size_t)shape->hidden * streams);
    s->hc_down_finish = BUMP_NEW(c, uint16_t, rank * rows);
}

static void lay_out_experts(const gpu_device *g, bump *c, size_t rows, bool tiled, gpu_scratch *s)
{
    const model_shape *shape = &g->model->shape;
    size_t pairs = rows * (size_t)shape->experts_used, uses = pairs + rows;
    size_t values = uses * (size_t)gpu_h_step(g);
    s->picks = BUMP_NEW(c, int32_t, pairs);
    s->routes = BUMP_NEW(c, float, pairs);
    s->jobs = BUMP_NEW(c, gpu_job, MAX_EXPERTS + 1);
    s->uses = BUMP_NEW(c, expert_use, uses);
    s->h.x = BUMP_NEW(c, float, values);
    if (g->base.about.checked_handshake) {
        s->draft.head = BUMP_NEW(c, mailbox_head, 1);
        s->draft.uses = BUMP_NEW(c, expert_use, pairs);
    }
    if (!tiled)
        return;
    s->pieces = BUMP_NEW(c, job_piece, MAX_EXPERTS + 1 + uses / TILE_TOKENS);
    s->up = BUMP_NEW(c, float, values);
    s->h.q = BUMP_NEW(c, int8_t, values);
    s->h.scale = BUMP_NEW(c, float, values / GROUP);
}

gpu_scratch gpu_lay_out_scratch(const gpu_device *g, bump *c, batch_size size, bool prompt)
{
    const model_shape *shape = &g->model->shape;
    int rows = size.tokens;
    gpu_scratch s = {0};
    if (shape->experts_used)
        s.sums = BUMP_NEW(c, int64_t, (size_t)rows * (size_t)shape->hidden);
    bump attention = *c, delta = *c, mixer = *c; /* these and the experts take turns */
    lay_out_attention(g, &attention, size, prompt, &s);
    if (prompt)
        lay_out_delta(g, &delta, (size_t)rows, &s);
    if (prompt && shape->hc_rank && g->facts.has_mma)
        lay_out_hc(g, &mixer, (size_t)rows, true, &s);
    if (shape->experts_used)
        lay_out_experts(g, c, (size_t)rows, prompt && gpu_has_gemm(g), &s);
    c->used = MAX(MAX(c->used, mixer.used), MAX(attention.used, delta.used));
    if (!prompt) {
        lay_out_hc(g, c, (size_t)rows, false, &s);
        s.peaks = BUMP_NEW(c, float, rows *DIV_UP(shape->vocabulary, SLICE));
    }
    return s;
}
