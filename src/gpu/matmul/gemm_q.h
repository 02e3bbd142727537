/* gemm_q.h - what the GEMMs of block types share: a work-group's tile, its raw weights, and the
 * way out for its results.
 *
 * A work-group has TILE_ROWS rows and TILE_TOKENS tokens. Each of its eight sub-groups takes 32
 * rows and every other 16 tokens, so that a tile with few tokens is still shared evenly.
 *
 * Which lane holds which result depends on the instruction, so a kernel defines these first:
 *   RESULT_ROW(r, i)    the row of y[r][k][i]
 *   RESULT_TOKEN(k, i)  its token
 *   TOKEN_STEP(k)       RESULT_TOKEN(k, i) - RESULT_TOKEN(0, i)
 *   ROWS_EACH           the rows among a lane's four results of a tile */
#pragma once
#include "gpu/lib/dequant.h"
#include "gpu/lib/smem.h"
#include "gpu/lib/vec8.h"
#include "gpu/matmul/args.h"

enum { ROW_TILES = 2, TOKEN_TILES = 8 };

typedef float results[ROW_TILES][TOKEN_TILES][4];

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
    if (a->jobs && piece_index < a->state->n_pieces) {
        job_piece piece = a->pieces[piece_index];
        const gpu_job *job = &a->jobs[piece.job];
        kind = piece.job > 0 ? ROUTED_EXPERT : SHARED_EXPERT;
        weights = job->weights[a->part];
        first_token = job->first_use + piece.first;
        tokens = job->n_uses - piece.first;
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

typedef enum { BY_COPIES, TO_REGISTERS, FROM_REGISTERS } slab_way;
enum { SLAB_QUADS = 2 * TILE_ROWS * 8 / THREADS }; /* that a thread may hold */

/* The slab that starts at byte `start` of each row, and a little more. Eight threads share a row.
 * Rows past the end are copies of the last. */
FN void move_slab(slab_way way, const tile_work *w, int start, word_quad *held)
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
        for (unsigned more = 0; more < 2 * LINE; more += LINE) {
            unsigned k = (unsigned)first / (THREADS / 8) * 2 + more / LINE;
            if (at + more >= bytes)
                continue;
            if (way == BY_COPIES)
                copy_start16(to + first * pitch + more, line + more);
            else if (way == TO_REGISTERS)
                held[k] = quad_to_registers(line + more);
            else
                *(word_quad *)(to + first * pitch + more) = held[k];
        }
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

/* Tokens past the end are copies of the last. A barrier must follow. */
FN void find_tokens(token_map *t, const gemm_args *a, const tile_work *w)
{
    int mine = thread_id(), token = w->first_token + MIN(mine, w->tokens - 1);
    if (mine >= TILE_TOKENS)
        return;
    expert_use use = {.token = token, .route = 1};
    if (a->jobs)
        use = a->uses[token];
    address to = address_of(&a->out, token, 0, 0);
    t->sources[mine] = (uint32_t)((a->sums ? token : use.token) * (a->in_step / QUANT_GROUP));
    t->targets[mine] = (uint32_t)(a->sums ? use.token : token * MAX(a->out.n_hc, 1));
    UNROLL
    for (int c = 0; c < MAX_HC; c++)
        t->gains[mine][c] = a->sums ? use.route : to.gains[c] * a->out.scale;
}

typedef enum { TO_ROWS, TO_RESIDUAL, TO_SUMS } result_way;

/* An expert's last results go to the sums. Call it with a constant way. */
FN void write_tokens(result_way way, bool all_rows, const gemm_args *a, const tile_work *w,
                     const token_map *t, results y)
{
    int row = RESULT_ROW(0, 0), first = RESULT_TOKEN(0, 0);
    ROLLED
    for (int c = 0; c < (way == TO_RESIDUAL ? a->out.n_hc : 1); c++) {
        UNROLL
        for (int n = 0; n < TOKEN_TILES * 4 / ROWS_EACH; n++) {
            int k = n / (4 / ROWS_EACH), i = n % (4 / ROWS_EACH), token = first + TOKEN_STEP(k) + i;
            if (token >= w->tokens)
                break;
            size_t at = (size_t)(t->targets[token] + (unsigned)c) * (unsigned)a->out_step +
                        (unsigned)(w->first_row + row);
            float gain = t->gains[token][c];
            UNROLL
            for (int j = 0; j < ROW_TILES * ROWS_EACH; j++) {
                int below = j * 16 / ROWS_EACH;
                float value = gain * y[j / ROWS_EACH][k][j % ROWS_EACH * 2 + i];
                if (!all_rows && row + below >= w->rows)
                    continue;
                if (way == TO_SUMS)
                    atomic_add64(a->sums + at + below, to_fixed(value));
                else if (way == TO_RESIDUAL)
                    add_once(a->out.to + at + below, value);
                else
                    a->out.to[at + below] = value;
            }
        }
    }
}

FN void write_results(const gemm_args *a, const tile_work *w, const token_map *t, results y)
{
    UNROLL
    for (int j = 0; a->bias && j < ROW_TILES * 4; j++) {
        float bias = a->bias[w->first_row + MIN(RESULT_ROW(j / 4, j % 4), w->rows - 1)];
        UNROLL
        for (int k = 0; k < TOKEN_TILES; k++)
            y[j / 4][k][j % 4] += bias;
    }
    result_way way = a->sums ? TO_SUMS : a->out.n_hc ? TO_RESIDUAL : TO_ROWS;
    if (w->rows < TILE_ROWS)
        write_tokens(way, false, a, w, t, y);
    else if (way == TO_SUMS)
        write_tokens(TO_SUMS, true, a, w, t, y);
    else if (way == TO_RESIDUAL)
        write_tokens(TO_RESIDUAL, true, a, w, t, y);
    else
        write_tokens(TO_ROWS, true, a, w, t, y);
}
