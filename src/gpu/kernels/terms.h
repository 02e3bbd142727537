/* terms.h - rows of a block type times a few rows of activations, as expert_math.h defines it.
 *
 * The rows pass through local memory as the file has them, a tile at a time. A thread keeps one
 * group of the activations in registers and walks down a tile, leaving a term for each row; then
 * one thread for each row and token folds the terms in the defined order. So all threads unpack,
 * whatever the shape. The last threads fold, and have no group, so they do it during the next walk.
 */
#pragma once
#include "gpu/kernels/strips.h"
#include "gpu/kernels/unpack.h"

enum { MAX_TOKENS = 4 };

typedef struct {
    int first, end;
} row_range;

/* Where part `index` of `count` equal parts of `whole` starts; the last ends at `whole`. */
FN int part_start(int index, int count, int whole)
{
    return (int)fmaf((float)index, quick_divide((float)whole, (float)count), 0.5f);
}

/* The share of work-group `index` of `count`, in whole rounds of the walkers. */
FN row_range share_of(int index, int count, const streamed_matrix *m)
{
    row_range share = {part_start(index, count, m->rounds) * m->lanes,
                       part_start(index + 1, count, m->rounds) * m->lanes};
    share.end = MIN(share.end, m->weights.rows);
    return share;
}

/* The same rows of one or two matrices of one shape, on their way through a work-group.
 *
 * From `terms_at` on, local memory has two tables of scales and then two of terms, used in turn. A
 * table has a slot of term_pitch floats for each token, row and matrix, in that order. */
typedef struct {
    const streamed_matrix *m;
    const uint8_t *const *weights;
    int matrices, most, terms_at; /* the first two are constants */
    row_range rest;               /* from the tile at hand on */
    int turn;                     /* of that tile's copy */
    int steps, loads;             /* of terms made so far, and those that loaded activations */
    bool reloads;                 /* or else a thread keeps its activations from tile to tile */
} row_stream;

/* A thread's group of each token, woven for the rows' type. */
typedef struct {
    uint32_t x[MAX_TOKENS][8];
    float sums[MAX_TOKENS];
} held_groups;

/* The activations of n tokens: where each starts, in groups. */
typedef struct {
    activation in;
    int starts[MAX_TOKENS], n;
    bool last; /* of the sets that each tile meets */
} token_set;

FN row_stream new_stream(const streamed_matrix *m, int matrices, int most, int terms_at)
{
    row_stream s = {m, NULL, matrices, most, terms_at, {0, 0}, 0, 0, 0, false};
    return s;
}

/* The caller fills in the starts. */
FN token_set tokens_from(const row_stream *s, activation in, int from, int count)
{
    token_set tokens = {in, {0}, MIN(s->most, count - from), from + s->most >= count};
    return tokens;
}

FN int tile_height(const row_stream *s)
{
    return MIN(s->m->tile_rows, s->rest.end - s->rest.first);
}

FN int slots_each(const row_stream *s)
{
    return s->m->tile_rows * s->matrices;
}

FN float *scales_of(const row_stream *s, int token)
{
    return (float *)(local_memory() + s->terms_at) +
           ((s->loads & 1) * s->most + token) * s->m->term_pitch;
}

FN float *term_slot(const row_stream *s, int slot)
{
    return (float *)(local_memory() + s->terms_at) +
           ((2 + (~s->steps & 1) * slots_each(s)) * s->most + slot) * s->m->term_pitch;
}

FN const uint8_t *row_address(const row_stream *s, int which, int row)
{
    return s->weights[which] + (size_t)row * s->m[which].weights.row_bytes;
}

/* Rows of a float type stay where they are. */
FN void request_tile(const row_stream *s, int ahead)
{
    int first = s->rest.first + ahead * s->m->tile_rows, turn = s->turn + ahead;
    if (first >= s->rest.end || !is_copier())
        return;
    UNROLL
    for (int which = 0; which < s->matrices; which++) {
        const streamed_matrix *m = &s->m[which];
        if (m->buffer_bytes)
            stage(turn, m->rows_at + (turn & 1) * m->buffer_bytes, row_address(s, which, first),
                  MIN(m->tile_rows, s->rest.end - first) * m->weights.row_bytes);
    }
    staging_close(turn);
}

/* The second tile is asked for when the first is there, so that it holds up nobody's first. */
FN void start_stream(row_stream *s, int tokens)
{
    s->steps = s->loads = 0;
    s->reloads = tokens > s->most || s->m->span < s->m->groups;
    if (s->rest.first >= s->rest.end || !is_copier())
        return;
    UNROLL
    for (int which = 0; which < s->matrices; which++) {
        const streamed_matrix *m = &s->m[which];
        if (m->book.count)
            staging_copy(s->turn, m->book_at, m->book.words, m->book.count * 4, false);
    }
    ROLLED
    for (int ahead = 0; ahead < 2; ahead++) {
        if (ahead)
            copier_await(s->turn);
        request_tile(s, ahead);
    }
}

FN void next_tile(row_stream *s)
{
    s->rest.first += s->m->tile_rows;
    s->turn++;
}

FN float term_of(group_form form, const unpacked *u, const uint32_t x[8], float x_sum)
{
    int low = 0, high = 0;
    UNROLL
    for (int i = 0; i < 4; i++) {
        low = dot4(u->w[i], x[i], low);
        high = dot4(u->w[4 + i], x[4 + i], high);
    }
    float term =
        u->scale * (float)(form == FORM_SPLIT ? u->sub[0] * low + u->sub[1] * high : low + high);
    return form == FORM_MIN ? fmaf(u->min, x_sum, term) : term;
}

/* Where a thread's walk down a tile starts, steps and ends: in the rows, and in the terms. */
typedef struct {
    int at, step, end, term_step, token_step;
    float *term;
    const uint32_t *book;
} tile_walk;

FN void walk_rows(weight_type type, const row_stream *s, const held_groups *held, tile_walk w,
                  int g, int tokens)
{
    ROLLED
    for (; w.at < w.end; w.at += w.step, w.term += w.term_step) {
        unpacked u = unpack(type, w.at, (unsigned)g, w.book);
        UNROLL
        for (int t = 0; t < s->most; t++) {
            if (t && t >= tokens)
                break;
            w.term[t * w.token_step] = term_of(form_of(type), &u, held->x[t], held->sums[t]);
        }
    }
}

/* A thread's place: it takes group g of every `lanes`-th row of one matrix. */
typedef struct {
    int which, lane, g;
} walker;

FN void walk_tile(const row_stream *s, const held_groups *held, walker me, int tokens)
{
    const streamed_matrix *m = &s->m[me.which];
    int row_bytes = m->weights.row_bytes, at = m->rows_at + (s->turn & 1) * m->buffer_bytes;
    at = staged_at(at, row_address(s, me.which, s->rest.first));
    tile_walk w = {at + me.lane * row_bytes,
                   s->m->lanes * row_bytes,
                   at + tile_height(s) * row_bytes,
                   s->m->lanes * s->matrices * s->m->term_pitch,
                   slots_each(s) * s->m->term_pitch,
                   term_slot(s, me.lane * s->matrices + me.which) + me.g,
                   (const uint32_t *)(local_memory() + m->book_at)};
#define FOR_TYPE(constant) walk_rows(constant, s, held, w, me.g, tokens)
    WITH_CONSTANT_TYPE(m->weights.type)
#undef FOR_TYPE
}

FN void load_group(const row_stream *s, held_groups *held, const token_set *tokens, walker me)
{
    weight_type type = s->m[me.which].weights.type;
    float scales[MAX_TOKENS];
    UNROLL
    for (int t = 0; t < s->most; t++) {
        unsigned at = (unsigned)(tokens->starts[t] + me.g);
        const word_quad *quads = (const word_quad *)(tokens->in.q + (size_t)at * GROUP);
        word_quad low = quads[0], high = quads[1];
        UNROLL
        for (int i = 0; i < 4; i++) {
            held->x[t][i] = low.v[i];
            held->x[t][4 + i] = high.v[i];
        }
        scales[t] = tokens->in.scale[at];
    }
    if (form_of(type) == FORM_MIN) {
        UNROLL
        for (int t = 0; t < s->most; t++) {
            int sum = 0;
            UNROLL
            for (int i = 0; i < 8; i++)
                sum = dot4(held->x[t][i], BYTES(1), sum);
            held->sums[t] = (float)sum;
        }
    }
    weave(held->x, s->most, weave_of(type));
    UNROLL
    for (int t = 0; t < s->most; t++)
        if (!(me.which | me.lane))
            scales_of(s, t)[me.g] = scales[t];
}

FN bool will_load(const row_stream *s)
{
    return !s->steps || s->reloads;
}

/* Makes the terms of the tile at hand, in the next table. Unless the set is ragged, `most` tokens
 * are computed whatever n is, so that their chains overlap. end_terms must follow. */
FN void make_terms(row_stream *s, held_groups *held, const token_set *tokens, bool ragged)
{
    const streamed_matrix *m = s->m;
    int set = thread_id() * m->per_span >> 20, which = s->matrices > 1 && set >= m->lanes;
    walker me = {which, set - which * m->lanes, thread_id() - set * m->span};
    bool loads = will_load(s), fresh = !s->steps++;
    s->loads += loads;
    int left = m->groups;
    do {
        bool active = me.lane < m->lanes && me.g < m->groups;
        if (active && loads)
            load_group(s, held, tokens, me);
        if (fresh)
            await_staged(s->turn);
        if (active)
            walk_tile(s, held, me, ragged ? tokens->n : s->most);
        me.g += m->span;
    } while ((left -= m->span) > 0);
}

/* After this the terms can be folded, until the next end_terms. */
FN void end_terms(const row_stream *s, const token_set *tokens)
{
    if (tokens->last && s->rest.first + s->m->tile_rows < s->rest.end) {
        await_staged(s->turn + 1);
        request_tile(s, 2);
    } else {
        barrier();
    }
}

/* What a thread folds, if it is filled. A table has no more slots than there are threads. */
typedef struct {
    int index, token, row; /* the row of the tile */
    bool filled;
} term_owner;

FN term_owner my_slot(const row_stream *s, const token_set *tokens)
{
    int slot = thread_count() - 1 - thread_id(), token = 0;
    UNROLL
    for (int t = 1; t < s->most; t++)
        token += slot >= t * slots_each(s);
    int row = (int)((unsigned)(slot - token * slots_each(s)) / (unsigned)s->matrices);
    term_owner owner = {slot, token, row, token < tokens->n && row < tile_height(s)};
    return owner;
}

FN float fold_quads(float y, const float *terms, const float *scales, int count)
{
    UNROLL
    for (int q = 0; q < count; q++) {
        float_quad t = ((const float_quad *)terms)[q], a = ((const float_quad *)scales)[q];
        UNROLL
        for (int i = 0; i < 4; i++)
            y = fmaf(t.v[i], a.v[i], y);
    }
    return y;
}

FN float fold_terms(const row_stream *s, term_owner slot)
{
    const float *terms = term_slot(s, slot.index), *scales = scales_of(s, slot.token);
    int g = 0, groups = s->m->groups;
    float y = 0;
    ROLLED
    for (; g + 16 <= groups; g += 16)
        y = fold_quads(y, terms + g, scales + g, 4);
    ROLLED
    for (; g + 4 <= groups; g += 4)
        y = fold_quads(y, terms + g, scales + g, 1);
    ROLLED
    for (; g < groups; g++)
        y = fmaf(terms[g], scales[g], y);
    return y;
}
