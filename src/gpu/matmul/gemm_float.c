/* gemm_float.c - matrices of a float type times many tokens, in floats. Unlike squares of F16,
 * these have the range of BF16 and F32. RTX 30 to 50 use it for F32, since they lack the shared
 * memory for gemm_float_mma.c.
 *
 *   weights  [rows][cols]    F32, F16 or BF16
 *   in.x     [tokens][cols]  floats
 *   grid     tiles of rows, through all the matrices; tiles of tokens
 *
 * A work-group has FLOAT_ROWS rows and TILE_TOKENS tokens, and a thread four rows and eight tokens.
 * Shared memory holds a step's columns as its lines, while the next step's are on their way to
 * registers. A result is one sum in the order of the columns.
 *
 * Bound by the multiply-adds. In a quantised model these matrices are narrow, so sub-groups whose
 * rows do not exist only help to fetch. */
#include "gpu/matmul/parts.h"

enum { VECS = FLOAT_STEP / VEC8, INPUTS_EACH = TILE_TOKENS / FLOAT_ROWS };

typedef struct {
    word_quad weights[2]; /* as stored; only F32 has the second */
    float inputs[INPUTS_EACH][VEC8];
} fetched;

FN float_tiles *tiles(void)
{
    return (float_tiles *)smem();
}

/* Rows and tokens past the end are copies of the last. */
FN void fetch_step(fetched *f, const gemv_args *a, const matrix *m, int first_row, int col)
{
    int line = thread_id() / VECS;
    const uint8_t *row = m->data + (size_t)MIN(first_row + line, m->rows - 1) * m->row_bytes;
    col += thread_id() % VECS * VEC8;
    const word_quad *weights = (const word_quad *)(row + col * (m->type == TYPE_F32 ? 4 : 2));
    f->weights[0] = weights[0];
    f->weights[1] = weights[m->type == TYPE_F32];
    UNROLL
    for (int k = 0; k < INPUTS_EACH; k++) {
        int token = MIN(group_y() * TILE_TOKENS + k * FLOAT_ROWS + line, a->n_tokens - 1);
        vec8_load(f->inputs[k], a->in.x + (size_t)token * m->cols + col);
    }
}

/* Each vec8 of columns turns its lines by eight places, so that the stores use all banks. */
FN int place_of(int line, int vec)
{
    return line ^ vec * VEC8;
}

FN void store_step(const fetched *f, weight_type type)
{
    int vec = thread_id() % VECS, place = place_of(thread_id() / VECS, vec);
    UNROLL
    for (int i = 0; i < VEC8; i++) {
        tiles()->weights[vec * VEC8 + i][place] =
            type == TYPE_F32 ? float_of(f->weights[i / 4].v[i % 4])
                             : widen_half(f->weights[0].v[i / 2], i % 2, type == TYPE_BF16);
        UNROLL
        for (int k = 0; k < INPUTS_EACH; k++)
            tiles()->inputs[vec * VEC8 + i][k * FLOAT_ROWS + place] = f->inputs[k][i];
    }
}

/* Sixty-four threads take 16 rows, and two runs of 64 tokens. */
FN int own_row(void)
{
    return thread_id() / 64 * 16 + thread_id() % 4 * 4;
}

FN int own_token(int t)
{
    return thread_id() % 64 / 4 * 4 + t / 4 * 64 + t % 4;
}

FN void multiply_step(float y[VEC8][4])
{
    ROLLED
    for (int vec = 0; vec < VECS; vec++) {
        const float *weights = tiles()->weights[vec * VEC8] + place_of(own_row(), vec);
        const float *inputs = tiles()->inputs[vec * VEC8] + place_of(own_token(0), vec);
        UNROLL
        for (int col = 0; col < VEC8; col++) {
            float_quad w = *(const float_quad *)(weights + col * FLOAT_ROWS);
            UNROLL
            for (int run = 0; run < 2; run++) {
                float_quad x = *(const float_quad *)(inputs + col * TILE_TOKENS + run * 64);
                UNROLL
                for (int i = 0; i < 16; i++)
                    y[4 * run + i / 4][i % 4] =
                        fmaf(w.v[i % 4], x.v[i / 4], y[4 * run + i / 4][i % 4]);
            }
        }
    }
}

KERNEL(gemm_float, gemv_args, THREADS, 2)
{
    AWAIT_INPUTS();
    const dense_matmul *p = own_part(a);
    const matrix *m = &p->m.weights;
    int first_row = (group_x() - p->first_group) * FLOAT_ROWS, row = first_row + own_row();
    float y[VEC8][4] = {{0}};
    fetched next;
    fetch_step(&next, a, m, first_row, 0);
    ROLLED
    for (int col = 0; col < m->cols; col += FLOAT_STEP) {
        store_step(&next, m->type);
        barrier();
        fetch_step(&next, a, m, first_row, MIN(col + FLOAT_STEP, m->cols - FLOAT_STEP));
        if (row < m->rows)
            multiply_step(y);
        barrier();
    }
    UNROLL
    for (int t = 0; t < VEC8; t++) {
        int token = group_y() * TILE_TOKENS + own_token(t);
        float_quad quad = {{y[t][0], y[t][1], y[t][2], y[t][3]}};
        if (token < a->n_tokens && row < m->rows)
            write_four_rows(p, address_of(&p->out, token, m->rows, 0), row, quad);
    }
}
