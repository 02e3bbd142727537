/* gemv_q.h - rows of a block type times a few tokens, as expert_math.h defines it.
 *
 * The rows lie in shared memory as the file has them (row_tiles.h). A thread keeps one group of the
 * activations in registers and walks down the rows, leaving a group dot for each. Then one
 * thread for each row and token accumulates those in the defined order. So all threads unpack,
 * whatever the shape.
 *
 * From `partials_at` on, shared memory has runs of partial_pitch floats: each token's scales, and
 * then a partial for each token, row and matrix, which holds its group dots. */
#pragma once
#include "gpu/lib/dequant.h"
#include "gpu/lib/vec8.h"
#include "gpu/matmul/row_tiles.h"

enum { MAX_TOKENS = 4 };

/* A work-group's `all` tokens meet each tile in sets of n, after the `done` before. `starts` has
 * where the activations of each begin, in groups. */
typedef struct {
    activation in;
    int starts[MAX_TOKENS], n, done, all;
} token_set;

FN token_set set_of(const row_tile *tile, activation in, int done, int all)
{
    token_set tokens = {
        .in = in, .starts = {0}, .n = MIN(tile->tile_tokens, all - done), .done = done, .all = all};
    return tokens;
}

FN int partials_each(const row_tile *tile)
{
    return tile->m->tile_rows * tile->matrices;
}

FN float *scales_of(const row_tile *tile, int token)
{
    return (float *)(smem() + tile->m->partials_at) + token * tile->m->partial_pitch;
}

FN float *partial_at(const row_tile *tile, int index)
{
    return scales_of(tile, tile->tile_tokens + index);
}

/* For FORM_TWO_MINS, `x_sum` has the bits of half_sums. */
FN float group_dot(group_form form, const unpacked *u, const uint32_t x[8], float x_sum)
{
    int low = 0, high = 0;
    UNROLL
    for (int i = 0; i < 4; i++) {
        low = dot4(u->w[i], x[i], low);
        high = dot4(u->w[4 + i], x[4 + i], high);
    }
    if (form == FORM_TWO_SCALES)
        return fmaf(u->upper_scale, (float)high, u->scale * (float)low);
    float dot =
        u->scale * (float)(form == FORM_SPLIT ? u->sub[0] * low + u->sub[1] * high : low + high);
    if (form == FORM_TWO_MINS)
        return fmaf(u->min, mins_dot(u->sub[0], u->sub[1], bits_of(x_sum)), dot);
    return form == FORM_MIN ? fmaf(u->min, x_sum, dot) : dot;
}

/* Weaves a group of activations as the type wants, and returns its `x_sum`. */
FN float prepare_group(weight_type type, uint32_t x[8])
{
    int sum = 0, low = 0;
    UNROLL
    for (int i = 0; i < 8; i++) {
        sum = dot4(x[i], BYTES(1), sum);
        low = i < 4 ? sum : low;
    }
    weave(x, weave_of(type));
    return form_of(type) == FORM_TWO_MINS ? float_of(half_sums(low, sum - low)) : (float)sum;
}

FN void join_halves(uint32_t x[8], word_quad low, word_quad high)
{
    UNROLL
    for (int i = 0; i < 4; i++) {
        x[i] = low.v[i];
        x[4 + i] = high.v[i];
    }
}

/* A thread takes group g of one matrix, for each token: in `row`, and every rows_at_once rows on.
 * It starts zeroed. */
typedef struct {
    int which, row, g;
    uint32_t x[MAX_TOKENS][8];
    float x_sums[MAX_TOKENS];
    bool keeps; /* those from tile to tile, since it has no other tokens or groups */
} walker;

FN void walk_rows(weight_type type, const row_tile *tile, walker *me, int tokens)
{
    const smem_matrix *m = &tile->m[me->which];
    UNROLL
    for (int t = 0; !me->keeps && t < tile->tile_tokens; t++)
        me->x_sums[t] = prepare_group(type, me->x[t]);
    int row_bytes = m->weights.row_bytes, rows_at_once = tile->m->rows_at_once,
        pitch = tile->m->partial_pitch, start = tile_start(tile, me->which);
    float *dot = partial_at(tile, me->row * tile->matrices + me->which) + me->g;
    const uint32_t *book = (const uint32_t *)(smem() + m->book_at);
    ROLLED
    for (int at = start + me->row * row_bytes; at < start + tile->rows * row_bytes;
         at += rows_at_once * row_bytes, dot += rows_at_once * tile->matrices * pitch) {
        unpacked u = unpack(type, at, (unsigned)me->g, book);
        UNROLL
        for (int t = 0; t < tile->tile_tokens; t++) {
            if (t && t >= tokens)
                break;
            dot[t * partials_each(tile) * pitch] =
                group_dot(form_of(type), &u, me->x[t], me->x_sums[t]);
        }
    }
}

/* Fills the partials; a barrier must follow. Unless the set is ragged, `tile_tokens` tokens are
 * computed whatever n is, so that their chains overlap. */
FN void group_dots(row_tile *tile, const token_set *tokens, walker *me, bool ragged)
{
    const smem_matrix *m = tile->m;
    int thread = (int)thread_id_anew(), set = thread * m->per_span >> 16, first = 0;
    me->which = tile->matrices > 1 && set >= m->rows_at_once;
    me->row = set - me->which * m->rows_at_once;
    do {
        me->g = first + thread - set * m->span;
        bool active = me->row < m->rows_at_once && me->g < m->groups;
        float scales[MAX_TOKENS] = {0};
        UNROLL
        for (int t = 0; !me->keeps && t < tile->tile_tokens; t++) {
            unsigned at = (unsigned)(tokens->starts[t] + (active ? me->g : 0));
            const word_quad *quads = (const word_quad *)(tokens->in.q + (size_t)at * QUANT_GROUP);
            join_halves(me->x[t], read_often(quads), read_often(quads + 1));
            scales[t] = read_often_float(tokens->in.scale + at);
        }
        if (COPIES_ARE_ASYNC || (!first && !tokens->done))
            await_tile(tile);
        barrier();
        start_next_kernel();
        UNROLL
        for (int t = 0; !me->keeps && active && !set && t < tile->tile_tokens; t++)
            scales_of(tile, t)[me->g] = scales[t];
#define FOR_TYPE(constant) walk_rows(constant, tile, me, ragged ? tokens->n : tile->tile_tokens)
        if (active)
            WITH_CONSTANT_TYPE(m[me->which].weights.type)
#undef FOR_TYPE
        first += m->span;
    } while (first < m->groups);
    me->keeps = tile->streams && tokens->n == tokens->all && m->span == m->groups;
}

typedef struct {
    int index, token, row; /* the row of the tile */
    bool filled;
} partial_owner;

FN partial_owner owner_of(const row_tile *tile, const token_set *tokens, int index)
{
    int token = 0;
    UNROLL
    for (int t = 1; t < tile->tile_tokens; t++)
        token += index >= t * partials_each(tile);
    int row = (int)((unsigned)(index - token * partials_each(tile)) / (unsigned)tile->matrices);
    partial_owner owner = {.index = index,
                           .token = token,
                           .row = row,
                           .filled = token < tokens->n && row < tile->rows};
    return owner;
}

FN float accumulate_quads(float y, const float *dots, const float *scales, int count)
{
    UNROLL
    for (int q = 0; q < count; q++) {
        float_quad t = ((const float_quad *)dots)[q], a = ((const float_quad *)scales)[q];
        UNROLL
        for (int i = 0; i < 4; i++)
            y = fmaf(t.v[i], a.v[i], y);
    }
    return y;
}

FN float accumulate(const row_tile *tile, partial_owner owner)
{
    const float *dots = partial_at(tile, owner.index), *scales = scales_of(tile, owner.token);
    int g = 0, groups = tile->m->groups;
    int quads = tile->tile_tokens < MAX_TOKENS ? 4 : 2; /* as the walker leaves registers */
    float y = 0;
    ROLLED
    for (; g + 4 * quads <= groups; g += 4 * quads)
        y = accumulate_quads(y, dots + g, scales + g, quads);
    ROLLED
    for (; g + 4 <= groups; g += 4)
        y = accumulate_quads(y, dots + g, scales + g, 1);
    ROLLED
    for (; g < groups; g++)
        y = fmaf(dots[g], scales[g], y);
    return y;
}
