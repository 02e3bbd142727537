/* attention.c - the launches of attention: record, score, choose, fetch, attend, combine. */
#include "device/kv_lines.h"
#include "gpu/internal.h"

static int tile_positions(const gpu_device *g)
{
    return g->facts.matrix_tiles ? HALVES_TILE : ATTEND_TILE;
}

int gpu_attend_splits(const gpu_device *g, bool prompt)
{
    return prompt ? 1 : DIV_UP(MIN(g->limits.context, SPLIT_POSITIONS), tile_positions(g));
}

static void score_blocks(gpu_device *g, const attend_args *args)
{
    const attend_op *op = &args->op;
    bool tiled = g->facts.matrix_tiles;
    int parts = !tiled            ? args->count
                : op->rows.prompt ? DIV_UP(args->count, SCORE_ROWS)
                                  : op->rows.spans;
    int steps = op->out.x ? DIV_UP(args->max_blocks + 1, tiled ? SCORE_TILE : SCORE_BLOCKS) : 1;
    grid groups = {.x = MIN(steps, MAX(4 * g->facts.processors / MAX(parts, 2), 1)), .y = parts};
    int queries = op->shape.index_heads * (int)sizeof(index_queries);
    gpu_launch_kernel(g, tiled ? KERNEL_score_tiled : KERNEL_score, groups, THREADS,
                      tiled ? queries : 0, args);
}

static void choose_blocks(gpu_device *g, const attend_args *args)
{
    const attend_op *op = &args->op;
    gpu_launch_kernel(g, KERNEL_choose, (grid){.x = args->count}, WIDE_THREADS, 0, args);
    if (op->kv.streams && !args->staged)
        gpu_launch_kernel(g, KERNEL_fetch_kv,
                          (grid){.x = kv_set_count(&op->kv), .y = op->rows.spans}, FETCH_THREADS, 0,
                          &(fetch_args){op->kv, op->rows.places, .fetched = g->kv_fetched});
}

static void attend_chosen(gpu_device *g, const attend_args *args)
{
    const attention_shape *s = &args->op.shape;
    kv_type type = args->op.kv.type;
    int stored = STORED_PITCH(kv_bits(type, KV_KEYS)) + STORED_PITCH(kv_bits(type, KV_VALUES));
    if (g->facts.matrix_tiles)
        gpu_launch_kernel(g, type == KV_FP16 ? KERNEL_attend_tiled_f16 : KERNEL_attend_tiled,
                          (grid){args->count, args->splits, s->kv_heads}, THREADS,
                          (int)sizeof(attend_halves) + HALVES_TILE * stored, args);
    else
        gpu_launch_kernel(g, KERNEL_attend, (grid){args->splits, s->kv_heads, args->count}, THREADS,
                          sizeof(attend_tiles), args);
    if (g->facts.matrix_tiles && args->op.rows.prompt)
        return;
    int threads =
        whole_sub_groups(g, s->head_size / STRIP * (args->op.rows.prompt ? 1 : TEAM), WIDE_THREADS);
    gpu_launch_kernel(g, KERNEL_combine, (grid){.x = s->heads, .y = args->count}, threads, 0, args);
}

static void attend_rows(gpu_device *g, const attend_args *args)
{
    const attention_shape *s = &args->op.shape;
    if (s->index_heads)
        score_blocks(g, args);
    if (!args->op.out.x)
        return;
    if (args->max_blocks > s->index_budget)
        choose_blocks(g, args);
    attend_chosen(g, args);
}

/* Each cell in RAM then crosses the link once, and not once for each row that reads it. */
static const uint8_t *stage_cells(gpu_device *g, const attend_op *op, uint8_t *copy)
{
    fetch_args args = {op->kv, op->rows.places, .staged = copy};
    gpu_launch_kernel(g, KERNEL_stage_kv, (grid){.x = 8 * g->facts.processors}, FETCH_THREADS, 0,
                      &args);
    return copy;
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
    attend_args args = {.op = *op,
                        .splits = gpu_attend_splits(g, op->rows.prompt),
                        .tile = tile_positions(g),
                        .max_blocks = scratch->max_blocks,
                        .scores = scratch->scores,
                        .chosen = scratch->chosen,
                        .partial = scratch->attend_partial,
                        .softmax = scratch->attend_softmax};
    if (op->kv.streams && scratch->staged_kv && op->out.x && op->rows.spans == 1)
        args.staged = stage_cells(g, op, scratch->staged_kv);
    for (; args.first_row < op->rows.count; args.first_row += ATTEND_ROWS) {
        args.count = MIN(ATTEND_ROWS, op->rows.count - args.first_row);
        attend_rows(g, &args);
    }
}
