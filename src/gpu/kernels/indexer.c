/* indexer.c - which blocks each row attends to. The grids suit the longest context, since a graph
 * cannot change them, and work-groups stride over what there is. */
#include "gpu/kernels/select.h"
#include "gpu/kernels/strips.h"

enum { BLOCKS_EACH = SCORE_BLOCKS / (THREADS / TEAM), HEADS_AT_ONCE = TEAM / BLOCKS_EACH };

/* A team scores BLOCKS_EACH blocks, a strip to each thread. The kernel also keeps the row's raw
 * key, which the kernel before could not while others read the ring. */
KERNEL(score, attend_args, THREADS, 3)
{
    const attend_op *op = &a->op;
    const attention_shape *s = &op->shape;
    int row = a->first_row + group_y(), col = thread_id() % TEAM * STRIP, size = s->index_size;
    row_place place = op->rows.places[row];
    int offered = op->out.x ? blocks_on_offer(s, place.position) : 0;
    AWAIT_INPUTS();
    if (!group_x() && thread_id() < size && place.after < INDEX_RING)
        ((float *)of_slot(op->open_keys,
                          place.slot))[place.position % INDEX_RING * size + thread_id()] =
            op->index_k[(size_t)row * size + thread_id()];

    for (int base = group_x() * SCORE_BLOCKS; base < offered; base += groups_x() * SCORE_BLOCKS) {
        int first = base + thread_id() / TEAM * BLOCKS_EACH;
        float key[BLOCKS_EACH][STRIP], score = 0;
        int start = MIN(first, offered - 1);
        const uint16_t *keys = (const uint16_t *)item_of(&op->block_keys, place.slot, start);
        UNROLL
        for (int b = 0; b < BLOCKS_EACH; b++)
            strip_of_halves(
                key[b], keys + MIN(b, offered - 1 - start) * size + MIN(col, size - STRIP), false);
        for (int from = 0; from < s->index_heads; from += HEADS_AT_ONCE) {
            float dots[TEAM];
            UNROLL
            for (int h = 0; h < HEADS_AT_ONCE; h++) {
                float query[STRIP] = {0};
                if (from + h < s->index_heads && col < size)
                    strip_load(query, op->index_q + (row * s->index_heads + from + h) * size + col);
                UNROLL
                for (int b = 0; b < BLOCKS_EACH; b++)
                    dots[b * HEADS_AT_ONCE + h] = strip_dot(query, key[b], 0);
            }
            score += team_sum(fmaxf(team_sums(dots, TEAM), 0), HEADS_AT_ONCE);
        }
        int block = first + thread_id() % TEAM / HEADS_AT_ONCE;
        if (block < offered && thread_id() % HEADS_AT_ONCE == 0)
            a->scores[(size_t)group_y() * a->max_blocks + block] = score;
    }
}

/* Tells fetch_kv what the row is about to read. */
FN void mark_lines(const attend_op *op, row_place place, int offered, const int32_t *chosen)
{
    uint8_t *wanted = of_slot(op->kv.wanted, place.slot);
    for (int i = thread_id(); i < positions_seen(&op->shape, place.position); i += WIDE_THREADS)
        wanted[position_seen(&op->shape, offered, chosen, i) / KV_LINE] = 1;
}

KERNEL(choose, attend_args, WIDE_THREADS, 2)
{
    LOCAL(select_memory, memory);
    const attention_shape *s = &a->op.shape;
    row_place place = a->op.rows.places[a->first_row + group_x()];
    int offered = blocks_on_offer(s, place.position);
    int32_t *chosen = a->chosen + group_x() * s->index_budget;
    AWAIT_INPUTS();
    if (offered)
        select_best(a->scores + (size_t)group_x() * a->max_blocks, offered, s->index_budget, chosen,
                    memory);
    if (a->op.kv.streams && !a->staged)
        mark_lines(&a->op, place, offered, chosen);
}
