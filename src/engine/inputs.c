/* inputs.c - what the host works out for each token: its place, its rotary angles, and its rows of
 * the two tables that are too large for a device. */
#include <string.h>

#include "base/libc.h"
#include "engine/pass.h"

enum { POOL_TOKENS = 16 }; /* fewer tokens are not worth waking the workers for */

int ngram_rows(const ngram_shape *shape, const int32_t *tokens, int position, uint64_t *rows)
{
    uint64_t mix = (uint64_t)tokens[position] * shape->multipliers[0];
    int count = 0;
    bool cut = false;
    for (int back = 1; back < shape->longest; back++) {
        cut = cut || back > position || tokens[position - back] == shape->boundary;
        mix ^=
            (uint64_t)(cut ? shape->boundary : tokens[position - back]) * shape->multipliers[back];
        for (int h = 0; h < shape->heads_per_length; h++, count++)
            rows[count] = shape->offsets[count] + mix % shape->sizes[count];
    }
    return count;
}

static const uint8_t *row_of(matrix table, uint64_t row)
{
    return table.data + row * (uint64_t)table.row_bytes;
}

static void write_ngrams(const model *m, const int32_t *tokens, int position, float *out)
{
    uint64_t rows[MAX_NGRAM_HEADS];
    matrix table = m->ngram_table;
    int count = ngram_rows(&m->shape.ngram, tokens, position, rows);
    for (int i = 0; i < count; i++)
        __builtin_prefetch(row_of(table, rows[i]));
    for (int i = 0; i < count; i++)
        quant_decode(table.type, row_of(table, rows[i]), (size_t)table.cols, out + i * table.cols);
}

/* The angles go by time, height and width in turn. Past the end of its section, each is time. */
static void write_rope(const model *m, const span *s, int position, float *cos_sin)
{
    int half = m->shape.attention.rope_span / 2;
    rope_position at = pictures_rope_position(s->pictures, position);
    for (int j = 0; j < half; j++) {
        int axis = j / AXES < m->shape.rope_sections[j % AXES] ? j % AXES : AXIS_TIME;
        sin_cos((float)at.on[axis] * m->rope.frequencies[j], &cos_sin[half + j], &cos_sin[j]);
    }
    for (int j = 0; j < 2 * half; j++)
        cos_sin[j] *= m->rope.magnitude;
}

static void write_embedding(const model *m, const span *s, int position, bool drafts, float *out)
{
    size_t hidden = (size_t)m->shape.hidden;
    const float *seen = drafts ? NULL : pictures_row(s->pictures, position, m->shape.hidden);
    if (seen) {
        memcpy(out, seen, hidden * sizeof *out);
        return;
    }
    matrix table = drafts ? m->draft_embedding : m->embedding;
    quant_decode(table.type, row_of(table, (uint64_t)s->tokens[position + drafts]), hidden, out);
    for (size_t d = 0; m->shape.embedding_scale != 1 && d < hidden; d++)
        out[d] *= m->shape.embedding_scale;
}

typedef struct {
    const shard *shard;
    const pass *p;
} token_writer;

static void write_token(void *context, int index, int worker)
{
    (void)worker;
    const token_writer *w = context;
    const model *m = w->shard->model;
    const attention_shape *a = &m->shape.attention;
    const pass_io *io = &w->shard->io;
    size_t at = (size_t)index;
    int position = io->places[at].position;
    const span *s = w->p->spans;
    while (s->seq_id != io->places[at].seq_id)
        s++;

    float *rope_cos_sin = io->rope_cos_sin + at * 2 * (size_t)a->rope_span;
    write_rope(m, s, position, rope_cos_sin);
    if (a->index_heads && (position + 1) % a->index_block == 0)
        write_rope(m, s, position + 1 - a->index_block, rope_cos_sin + a->rope_span);

    bool drafts = w->p->kind != PASS_MODEL;
    if (drafts || !m->first_layer)
        write_embedding(m, s, position, drafts, io->embeddings + at * (size_t)m->shape.hidden);
    if (!drafts && m->ngram_table.data)
        write_ngrams(m, s->tokens, position, io->ngrams + at * (size_t)m->outer.ngram.key.cols);
}

int inputs_write(engine *e, const shard *to, const pass *p)
{
    const pass_io *io = &to->io;
    int n_tokens = 0;
    for (const span *s = p->spans; s < p->spans + p->n_spans; s++)
        for (int t = 0; t < s->count; t++, n_tokens++) {
            io->places[n_tokens] = (token_place){.seq_id = s->seq_id,
                                                 .position = s->position + t,
                                                 .before = t,
                                                 .after = s->count - 1 - t,
                                                 .committed = s->committed};
            io->sources[n_tokens] = s->source + t;
        }
    for (int i = 0, first = 0; i < p->n_spans; first += p->spans[i++].count)
        io->places[i].span_start = first;

    token_writer writer = {.shard = to, .p = p};
    if (n_tokens >= POOL_TOKENS)
        pool_run(e->workers, n_tokens, write_token, &writer);
    else
        for (int at = 0; at < n_tokens; at++)
            write_token(&writer, at, 0);
    return n_tokens;
}
