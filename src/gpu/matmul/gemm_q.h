/* gemm_q.h - what the GEMMs of block types share: a work-group's tile, its raw weights, and the
 * way out for its results.
 *
 * A work-group has TILE_ROWS rows and TILE_TOKENS tokens. */
#pragma once
#include "gpu/lib/dequant.h"
#include "gpu/lib/smem.h"
#include "gpu/lib/vec8.h"
#include "gpu/matmul/args.h"

/* A sum that starts from these bits is the float BIAS + sum, so no conversion is needed, and one
 * fused multiply-add both removes the bias and rounds the group dot. */
#define BIAS 0x1.8p23f

/* Every thread returns the same. The raw bytes go to offset `raw_at` of shared memory, after the
 * codebook. No tokens means no work. */
FN tile_work find_work(const gemm_args *a, int book_at)
{
    int piece_index = group_y(), kind = SHARED_EXPERT, first_token = piece_index * TILE_TOKENS;
    int tokens = a->n_tokens - first_token;
    const uint8_t *weights = a->m[0].weights.data;
    if (a->pieces) {
        const job_piece *piece = &a->pieces[piece_index];
        const uint8_t *its_weights = piece->weights[a->part];
        int exists = piece_index < a->state->n_pieces; /* no load waits for this one */
        weights = exists ? its_weights : weights;
        first_token = piece->first_use;
        tokens = piece->uses_left * exists;
        /* The shared expert's uses come first. */
        kind = first_token < a->n_tokens ? SHARED_EXPERT : ROUTED_EXPERT;
    }
    const gemm_matrix *m = &a->m[kind];
    int first_row = (group_z() * groups_x() + group_x()) * TILE_ROWS;
    tile_work w = {.weights = weights + (size_t)first_row * m->weights.row_bytes,
                   .book = m->book,
                   .type = m->weights.type,
                   .row_bytes = m->weights.row_bytes,
                   .groups = m->groups,
                   .first_row = first_row,
                   .rows = MIN(TILE_ROWS, m->weights.rows - first_row),
                   .first_token = first_token,
                   .tokens = first_row < m->weights.rows ? MIN(tokens, TILE_TOKENS) : 0,
                   .slab_groups = m->slab_groups,
                   .slab_bytes = m->slab_bytes,
                   .slab_pitch = SLAB_PITCH(m->slab_bytes),
                   .raw_at = book_at + m->book.count * 4};
    return w;
}

/* A slab has four groups or eight. */
FN int slab_start(const tile_work *w, int group)
{
    return (group >> (w->slab_groups > TILE_GROUPS ? 3 : 2)) * w->slab_bytes;
}

/* Where threads find a slab's bytes, and a little more. Eight share a row, a line at a time. No
 * quad lies past the last row, where the pinned pages of a miss may have ended. */
FN const uint8_t *slab_source(const tile_work *w, int start, int row, unsigned at)
{
    unsigned lead = (uintptr_t)w->weights % 16, last = (unsigned)(w->rows * w->row_bytes - 1);
    unsigned from = (lead + at + (unsigned)(row * w->row_bytes + start)) & ~15u;
    return w->weights - lead + MIN(from, (lead + last) & ~15u);
}

FN uint8_t *slab_place(const tile_work *w, int row, unsigned at)
{
    return smem() + w->raw_at + row * w->slab_pitch + at;
}

FN unsigned slab_length(const tile_work *w, int start)
{
    return (unsigned)MIN(w->slab_bytes, w->row_bytes - start) + 14;
}

/* Group g of a row's slab, in the order of the columns. */
FN unpacked unpack_from_slab(weight_type type, const tile_work *w, int start, int row, int g,
                             const void *book)
{
    unsigned lead = ((unsigned)(uintptr_t)w->weights + (unsigned)(row * w->row_bytes + start)) % 16;
    unpacked u = unpack(type, w->raw_at + row * w->slab_pitch + (int)lead, (unsigned)g,
                        (const uint32_t *)book);
    unweave(u.w, weave_of(type));
    return u;
}

/* Tokens past the end are copies of the last. A barrier must follow. */
FN void find_tokens(token_map *t, const gemm_args *a, const tile_work *w)
{
    int mine = thread_id(), token = w->first_token + MIN(mine, w->tokens - 1);
    if (mine >= TILE_TOKENS)
        return;
    expert_use use = {.token = token, .route = 1};
    if (a->pieces)
        use = a->uses[token];
    address to = address_of(&a->out, token, 0, 0);
    t->sources[mine] = (uint32_t)((a->sums ? token : use.token) * (a->in_step / QUANT_GROUP));
    t->targets[mine] = (uint32_t)(a->sums ? use.token : token * MAX(a->out.n_hc, 1));
    UNROLL
    for (int c = 0; c < MAX_HC; c++)
        t->gains[mine][c] = a->sums ? use.route : to.gains[c] * a->out.scale;
}

typedef enum { TO_ROWS, TO_RESIDUAL, TO_SUMS } result_way;

FN result_way way_of(const gemm_args *a)
{
    return a->sums ? TO_SUMS : a->out.n_hc ? TO_RESIDUAL : TO_ROWS;
}

/* Where a token's results start, for stream c. */
FN size_t target_of(const gemm_args *a, const tile_work *w, const token_map *t, int token, int c)
{
    return (size_t)(t->targets[token] + (unsigned)c) * (unsigned)a->out_step +
           (unsigned)w->first_row;
}

/* An expert's last results go to the sums. Call it with a constant way. */
FN void write_result(result_way way, const gemm_args *a, size_t at, float value)
{
    if (way == TO_SUMS)
        atomic_add64(a->sums + at, to_fixed(value));
    else if (way == TO_RESIDUAL)
        add_once(a->out.to + at, value);
    else
        a->out.to[at] = value;
}
