#include "engine/layout.h"

static activation lay_out_activation(const layout_basis *b, bump *c, size_t count)
{
    activation a = {.x = BUMP_NEW(c, float, count)};
    if (b->has_vram) {
        a.q = BUMP_NEW(c, int8_t, count);
        a.scale = BUMP_NEW(c, float, count / QUANT_GROUP);
    }
    return a;
}

workspace lay_out_workspace(const layout_basis *b, bump *c, int tokens)
{
    size_t rows = (size_t)tokens;
    const model_shape *s = &b->model->shape;
    const attention_shape *a = &s->attention;
    size_t wide = (size_t)s->n_hc * (size_t)s->hidden;
    int queries = a->heads * a->head_size, keys = a->kv_heads * a->head_size;
    int values = s->delta.value_heads * DELTA_SIZE, dense = s->experts_used ? 0 : s->dense_width;
    int ngrams = (int)b->model->outer.ngram.key.cols;

    /* Each is as wide as its widest use in forward.c. */
    const int projected[MAX_MATMULS] = {
        MAX(MAX(queries << a->gated, values + 2 * s->delta.key_heads * DELTA_SIZE),
            MAX(MAX(dense, 2 * MAX_EXPERTS), s->hidden)),
        MAX(MAX(keys, values), MAX(dense, s->hidden)),
        MAX(keys, s->delta.value_heads),
        MAX(a->index_heads * a->index_size, s->delta.value_heads),
        a->index_size,
    };
    workspace w;
    w.places = BUMP_NEW(c, token_place, rows);
    w.rope_cos_sin = BUMP_NEW(c, float, rows * 2 * (size_t)a->rope_span);
    w.residual = BUMP_NEW(c, float, wide *rows);
    w.wide = lay_out_activation(b, c, rows * 2 * wide);
    w.low = lay_out_activation(b, c, rows * (size_t)s->hc_rank);
    w.x = lay_out_activation(b, c, rows * (size_t)s->hidden);
    w.gain = BUMP_NEW(c, float, (size_t)s->n_hc *rows);
    for (int i = 0; i < MAX_MATMULS; i++)
        w.projected[i] = BUMP_NEW(c, float, (size_t)projected[i] * rows);
    w.mixed =
        lay_out_activation(b, c, rows * (size_t)MAX(MAX(queries, values), MAX(dense, ngrams)));
    return w;
}

decode_buffers lay_out_decode(const layout_basis *b, bump *c)
{
    const model_shape *s = &b->model->shape;
    decode_buffers d = {.workspace = lay_out_workspace(b, c, MAX_STEP_TOKENS)};
    d.output_residuals = BUMP_NEW(c, float, s->n_hc * s->hidden * MAX_STEP_TOKENS);
    d.logits = BUMP_NEW(c, float, most_outputs(b->n_seqs) * b->model->outer.output.rows);
    return d;
}

pass_io lay_out_io(const layout_basis *b, bump *c, int tokens)
{
    const model_shape *s = &b->model->shape;
    size_t rows = (size_t)tokens;
    bool embeds = !b->model->first_layer || b->model->has_draft;
    pass_io io;
    io.places = BUMP_NEW(c, token_place, rows);
    io.rope_cos_sin = BUMP_NEW(c, float, 2 * (size_t)s->attention.rope_span * rows);
    io.embeddings = BUMP_NEW(c, float, embeds ? (size_t)s->hidden *rows : 0);
    io.residual =
        BUMP_NEW(c, float, b->model->first_layer ? (size_t)(s->n_hc * s->hidden) * rows : 0);
    io.ngrams = BUMP_NEW(c, float, (size_t)b->model->outer.ngram.key.cols *rows);
    io.sources = BUMP_NEW(c, int32_t, rows);
    io.outputs = BUMP_NEW(c, int32_t, MAX_STEP_TOKENS);
    io.top_k_lists = BUMP_NEW(c, candidate, MAX_STEP_TOKENS * TOP_K);
    return io;
}

per_sequence lay_out_sequences(int n_seqs, bump *c, size_t bytes)
{
    size_t step = ROUND_UP(bytes, 256);
    return (per_sequence){.base = bump_alloc(c, step * (size_t)n_seqs), .step = step};
}

static void lay_out_one_sequence(const model *m, bump *c, size_t step, recurrent_state *state)
{
    const model_shape *s = &m->shape;
    size_t history = s->ngram.layer < 0 ? 0 : (size_t)NGRAM_RING(s->ngram.longest);
    state->ngram_history = (per_sequence){
        bump_alloc(c, history * (size_t)(s->n_hc * s->hidden) * sizeof(float)), step};
    for (int i = 0; i < model_blocks(m); i++) {
        bool attends = m->layers[i].attention.q.data;
        size_t heads = attends ? 0 : (size_t)s->delta.value_heads;
        size_t keys = attends ? INDEX_RING * (size_t)s->attention.index_size : 0;
        state->layers[i].delta_heads =
            (per_sequence){bump_alloc(c, heads * sizeof(delta_head)), step};
        state->layers[i].open_keys = (per_sequence){bump_alloc(c, keys * sizeof(float)), step};
    }
}

void lay_out_recurrent(const layout_basis *b, bump *c, recurrent_state *state)
{
    bump one = {0};
    lay_out_one_sequence(b->model, &one, 0, state);
    state->all = lay_out_sequences(b->n_seqs, c, one.used);
    one = (bump){.block = state->all.base};
    lay_out_one_sequence(b->model, &one, state->all.step, state);
}
