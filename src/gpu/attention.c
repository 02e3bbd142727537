/* attention.c - the launches of attention: record, score, choose, attend, combine. */
#include "gpu/internal.h"

static void attend_rows(gpu_device *g, const attend_args *args)
{
    const attention_shape *s = &args->op.shape;
    bool reads = args->op.out.x;
    if (s->index_heads) {
        int wanted = DIV_UP(4 * g->facts.processors, MAX(args->count, 2));
        int scorers = reads ? MIN(DIV_UP(args->max_blocks + 1, SCORE_BLOCKS), wanted) : 1;
        gpu_launch_kernel(g, KERNEL_score, (grid){.x = scorers, .y = args->count}, THREADS, 0,
                          args);
    }
    if (!reads)
        return;
    if (args->max_blocks > s->index_budget)
        gpu_launch_kernel(g, KERNEL_choose, (grid){.x = args->count}, WIDE_THREADS, 0, args);
    bool tiled = g->facts.matrix_tiles;
    gpu_launch_kernel(g, tiled ? KERNEL_attend_tiled : KERNEL_attend,
                      (grid){args->splits, s->kv_heads, args->count}, THREADS,
                      tiled ? sizeof(attend_halves) : sizeof(attend_tiles), args);
    int threads =
        whole_sub_groups(g, s->head_size / STRIP * (args->splits > 1 ? TEAM : 1), WIDE_THREADS);
    gpu_launch_kernel(g, KERNEL_combine, (grid){.x = s->heads, .y = args->count}, threads, 0, args);
}

/* Each cell in RAM then crosses the link once, and not once for each row that reads it. */
static void bring_far_kv(gpu_device *g, attend_op *op, uint8_t *copy)
{
    far_kv_args args = {op->kv, op->rows.places, copy};
    gpu_launch_kernel(g, KERNEL_copy_far_kv, (grid){.x = 4 * g->facts.processors}, THREADS, 0,
                      &args);
    op->kv.far = (per_slot){copy, 0};
}

void gpu_attend(device *d, const attend_op *op)
{
    gpu_device *g = (gpu_device *)d;
    const attention_shape *s = &op->shape;
    const gpu_scratch *scratch = scratch_for(g, op->rows.prompt);
    int heads =
        2 * s->kv_heads + (s->index_heads > 0) + (op->out.x ? s->heads + s->index_heads : 0);
    gpu_launch_kernel(g, KERNEL_record,
                      (grid){.x = op->rows.count, .y = DIV_UP(heads, THREADS / TEAM)}, THREADS, 0,
                      op);
    attend_args args = {
        .op = *op,
        .splits = op->rows.prompt ? 1 : MIN(WINDOW_SPLITS, DIV_UP(g->limits.context, ATTEND_TILE)),
        .max_blocks = gpu_max_blocks(g),
        .scores = scratch->scores,
        .chosen = scratch->chosen,
        .partial = scratch->attend_partial,
        .softmax = scratch->attend_softmax};
    if (scratch->far_kv && op->out.x && op->rows.spans == 1)
        bring_far_kv(g, &args.op, scratch->far_kv);
    for (; args.first_row < op->rows.count; args.first_row += ATTEND_ROWS) {
        args.count = MIN(ATTEND_ROWS, op->rows.count - args.first_row);
        attend_rows(g, &args);
    }
}
