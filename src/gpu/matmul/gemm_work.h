/* gemm_work.h - a work-group's share of a tiled matmul of a block type, and its raw weights. */
#pragma once
#include "gpu/lib/dequant.h"

/* Every thread returns the same. The raw bytes go to offset `raw_at` of shared memory, after the
 * codebook. No tokens means no work. */
FN tile_work find_work(const gemm_args *a, int book_at)
{
    int piece_index = group_y(), kind = 0, first_token = piece_index * TILE_TOKENS;
    int tokens = a->n_tokens - first_token;
    const uint8_t *weights = a->m[0].weights.data;
    if (a->jobs && piece_index < a->state->n_pieces) {
        job_piece piece = a->pieces[piece_index];
        const gpu_job *job = &a->jobs[piece.job];
        kind = piece.job > 0;
        weights = job->weights[a->part];
        first_token = job->first_use + piece.first;
        tokens = job->n_uses - piece.first;
    }
    const gemm_matrix *m = &a->m[kind];
    int first_row = (group_z() * groups_x() + group_x()) * TILE_ROWS;
    tile_work w = {weights + (size_t)first_row * m->weights.row_bytes,
                   m->book,
                   m->weights.type,
                   m->weights.row_bytes,
                   m->groups,
                   first_row,
                   MIN(TILE_ROWS, m->weights.rows - first_row),
                   first_token,
                   first_row < m->weights.rows ? MIN(tokens, TILE_TOKENS) : 0,
                   m->slab_groups,
                   m->slab_bytes,
                   SLAB_PITCH(m->slab_bytes),
                   book_at + m->book.count * 4};
    return w;
}

/* The slab that starts at byte `start` of each row, and a little more. Eight threads share a row.
 * Rows past the end are copies of the last. */
FN void fetch_slab(const tile_work *w, int start)
{
    unsigned thread = thread_id_anew(), at = thread % 8 * 16, row = thread / 8;
    unsigned lead = (uintptr_t)w->weights % 16, step = (unsigned)w->row_bytes;
    unsigned bytes = (unsigned)MIN(w->slab_bytes, w->row_bytes - start) + 14;
    unsigned from = lead + (unsigned)start + at, last = from + (unsigned)(w->rows - 1) * step;
    const uint8_t *weights = w->weights - lead;
    uint8_t *to = smem() + w->raw_at + row * w->slab_pitch + at;
    int pitch = w->slab_pitch;
    UNROLL
    for (int first = 0; first < TILE_ROWS; first += THREADS / 8) {
        const uint8_t *line = weights + (MIN(from + (row + first) * step, last) & ~15u);
        UNROLL
        for (unsigned more = 0; more < 2 * LINE; more += LINE)
            if (at + more < bytes)
                copy_start16(to + first * pitch + more, line + more);
    }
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
