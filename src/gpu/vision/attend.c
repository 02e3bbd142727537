/* attend.c - flash attention among all the patches of a picture, in squares, for any card.
 *
 *   patch_pack     turns q and k, and rounds q, k and v to F16 in the tiles of args.h
 *   patch_attend   a work-group takes PATCH_QUERIES queries of one head, and a warp 16 of them
 *
 * A warp scores a tile of keys, turns the scores into weights against a running top, and adds the
 * weighted values to float sums. The weights pass through shared memory, since a square's results
 * and its operands may lie in different threads. A tile's values arrive while its keys are scored,
 * and the next keys while the values are added.
 *
 * Bound by the products: 4 * patches^2 * MAX_PATCH_HEAD_SIZE operations for each head. */
#include "gpu/lib/square.h"
#include "gpu/vision/args.h"

enum {
    HEAD_VECS = MAX_PATCH_HEAD_SIZE / VEC8,
    KEY_VECS = PATCH_KEYS / VEC8,
    HEAD_SQUARES = MAX_PATCH_HEAD_SIZE / SQUARE,
    KEY_SQUARES = PATCH_KEYS / SQUARE,
};

/* Of the head that the work-group takes. */
FN word_quad *packed_tile(const patch_attend_args *a, int part, int tile)
{
    size_t head = (size_t)part * a->op.shape.heads + group_y();
    return (word_quad *)a->op.scratch + (head * a->tiles + tile) * PATCH_TILE_VECS;
}

KERNEL(patch_pack, patch_attend_args, THREADS, 4)
{
    const patch_shape *s = &a->op.shape;
    bool is_value = group_z() == PATCH_V;
    const float *heads = a->op.qkv + (group_z() * s->heads + group_y()) * s->head_size;
    AWAIT_INPUTS();
    ROLLED
    for (int vec = thread_id(); vec < PATCH_TILE_VECS; vec += THREADS) {
        float v[VEC8];
        UNROLL
        for (int i = 0; i < VEC8; i++) {
            int patch =
                group_x() * PATCH_KEYS + (is_value ? vec % KEY_VECS * VEC8 + i : vec / HEAD_VECS);
            int d = is_value ? vec / KEY_VECS : vec % HEAD_VECS * VEC8 + i;
            const float *head = heads + (size_t)patch * a->op.qkv_step;
            v[i] = patch >= s->patches || d >= s->head_size ? 0
                   : is_value                               ? head[d]
                                                            : patch_turned(&a->op, patch, head, d);
        }
        packed_tile(a, group_z(), group_x())[vec] = vec8_to_halves(v);
    }
}

FN patch_tiles *tiles(void)
{
    return (patch_tiles *)smem();
}

/* To lines of `line_vecs`, with room for one more between them. */
FN void fetch_tile(uint8_t *to, const word_quad *from, unsigned line_vecs)
{
    UNROLL
    for (unsigned first = 0; first < PATCH_TILE_VECS; first += THREADS) {
        unsigned vec = first + (unsigned)thread_id();
        if (vec < PATCH_TILE_VECS)
            copy_start16(to + (vec + vec / line_vecs) * 16, from + vec);
    }
}

FN void await_tiles(void)
{
    copies_commit();
    copies_await(0);
    barrier();
}

/* sums[s] += the warp's 16 lines of `rows` times square s of `lines`, over `bytes` of each. */
FN void add_products(float (*sums)[SQUARE_EACH], int squares, const uint8_t *rows,
                     const uint8_t *lines, int bytes)
{
    int pitch = bytes + 16;
    ROLLED
    for (int at = 0; at < bytes; at += SQUARE_DEPTH) {
        square_rows own;
        square_rows_load(&own, rows + warp_id() * SQUARE * pitch + at, pitch);
        UNROLL
        for (int s = 0; s < squares; s++) {
            square_tokens others;
            square_tokens_load(&others, lines + s * SQUARE * pitch + at, pitch);
            square_f16(sums[s], &own, &others);
        }
    }
}

/* A thread's part of the running softmax of its rows. */
typedef struct {
    float top[SQUARE_ROWS_EACH], total[SQUARE_ROWS_EACH];
    float sums[HEAD_SQUARES][SQUARE_EACH];
} running;

/* The first `left` scores of each row become weights in shared memory. */
FN void weigh(running *r, float scores[KEY_SQUARES][SQUARE_EACH], float scale, int left)
{
    float peak[SQUARE_ROWS_EACH], rescale[SQUARE_ROWS_EACH];
    UNROLL
    for (int row = 0; row < SQUARE_ROWS_EACH; row++)
        peak[row] = r->top[row];
    UNROLL
    for (int n = 0; n < KEY_SQUARES * SQUARE_EACH; n++) {
        int s = n / SQUARE_EACH, i = n % SQUARE_EACH;
        scores[s][i] = s * SQUARE + square_token(i) < left ? scores[s][i] * scale : -INFINITY;
        peak[SQUARE_OWN_ROW(i)] = fmaxf(peak[SQUARE_OWN_ROW(i)], scores[s][i]);
    }
    UNROLL
    for (int row = 0; row < SQUARE_ROWS_EACH; row++) {
        peak[row] = square_row_max(peak[row]);
        r->total[row] *= rescale[row] = quick_exp(r->top[row] - peak[row]);
        r->top[row] = peak[row];
    }
    UNROLL
    for (int n = 0; n < HEAD_SQUARES * SQUARE_EACH; n++)
        r->sums[n / SQUARE_EACH][n % SQUARE_EACH] *= rescale[SQUARE_OWN_ROW(n % SQUARE_EACH)];
    UNROLL
    for (int n = 0; n < KEY_SQUARES * SQUARE_EACH; n += 2) {
        int s = n / SQUARE_EACH, i = n % SQUARE_EACH, row = SQUARE_OWN_ROW(i);
        float even = quick_exp(scores[s][i] - peak[row]);
        float odd = quick_exp(scores[s][i + 1] - peak[row]);
        uint8_t *line = tiles()->weights[warp_id() * SQUARE + square_row(i)];
        *(uint32_t *)(line + 2 * (s * SQUARE + square_token(i))) = pack_halves(even, odd, false);
        r->total[row] += even + odd;
    }
}

FN void write_heads(const patch_attend_op *op, running *r, int first_query)
{
    UNROLL
    for (int row = 0; row < SQUARE_ROWS_EACH; row++)
        r->total[row] = 1 / square_row_sum(r->total[row]);
    UNROLL
    for (int n = 0; n < HEAD_SQUARES * SQUARE_EACH; n += 2) {
        int s = n / SQUARE_EACH, i = n % SQUARE_EACH, d = s * SQUARE + square_token(i);
        int patch = first_query + warp_id() * SQUARE + square_row(i);
        float share = r->total[SQUARE_OWN_ROW(i)];
        float_pair pair = {{r->sums[s][i] * share, r->sums[s][i + 1] * share}};
        if (patch < op->shape.patches && d < op->shape.head_size)
            *(float_pair *)(op->out + (size_t)patch * op->out_step +
                            group_y() * op->shape.head_size + d) = pair;
    }
}

KERNEL(patch_attend, patch_attend_args, THREADS, 1)
{
    patch_tiles *t = tiles();
    int patches = a->op.shape.patches, first_query = a->first_query + group_x() * PATCH_QUERIES;
    float scale = quick_rsqrt((float)a->op.shape.head_size);
    running r = {{0}, {0}, {{0}}};
    UNROLL
    for (int row = 0; row < SQUARE_ROWS_EACH; row++)
        r.top[row] = -INFINITY;
    AWAIT_INPUTS();
    UNROLL
    for (int line = 0; line < PATCH_QUERIES; line += PATCH_KEYS)
        fetch_tile(t->queries[line], packed_tile(a, PATCH_Q, (first_query + line) / PATCH_KEYS),
                   HEAD_VECS);
    fetch_tile(t->keys[0], packed_tile(a, PATCH_K, 0), HEAD_VECS);
    ROLLED
    for (int tile = 0, left = patches; left > 0; tile++, left -= PATCH_KEYS) {
        float scores[KEY_SQUARES][SQUARE_EACH] = {{0}};
        await_tiles();
        fetch_tile(t->values[0], packed_tile(a, PATCH_V, tile), KEY_VECS);
        add_products(scores, KEY_SQUARES, t->queries[0], t->keys[0], 2 * MAX_PATCH_HEAD_SIZE);
        weigh(&r, scores, scale, left);
        await_tiles();
        if (left > PATCH_KEYS)
            fetch_tile(t->keys[0], packed_tile(a, PATCH_K, tile + 1), HEAD_VECS);
        add_products(r.sums, HEAD_SQUARES, t->weights[0], t->values[0], 2 * PATCH_KEYS);
    }
    write_heads(&a->op, &r, first_query);
}
