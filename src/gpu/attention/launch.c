/* launch.c - the launches of attention: record, score, choose, fetch, attend, combine. */
#include "device/kv_lines.h"
#include "gpu/internal.h"

static int tile_positions(const gpu_device *g)
{
    return g->facts.has_mma ? HALVES_TILE : ATTEND_TILE;
}

int gpu_attend_splits(const gpu_device *g, bool prompt)
{
    return prompt ? 1 : DIV_UP(MIN(g->limits.context, SPLIT_POSITIONS), tile_positions(g));
}

static void score_blocks(gpu_device *g, const attend_args *args)
{
    const attend_op *op = &args->op;
    bool tiled = g->facts.has_mma;
    int parts = !tiled              ? args->count
                : op->batch.prefill ? DIV_UP(args->count, SCORE_TOKENS)
                                    : op->batch.spans;
    int steps = op->out.x ? DIV_UP(args->max_blocks + 1, tiled ? SCORE_TILE : SCORE_BLOCKS) : 1;
    grid groups = {.x = MIN(steps, MAX(4 * g->facts.processors / MAX(parts, 2), 1)), .y = parts};
    int queries = op->shape.index_heads * (int)sizeof(index_queries);
    gpu_launch_kernel(g, tiled ? KERNEL_score_mma : KERNEL_score, groups, THREADS,
                      tiled ? queries : 0, args);
}

static void choose_blocks(gpu_device *g, const attend_args *args)
{
    const attend_op *op = &args->op;
    gpu_launch_kernel(g, KERNEL_choose, (grid){.x = args->count}, WIDE_THREADS, 0, args);
    if (op->kv.offloaded && !args->staged)
        gpu_launch_kernel(g, KERNEL_fetch_kv,
                          (grid){.x = kv_set_count(&op->kv), .y = op->batch.spans}, FETCH_THREADS,
                          0, &(fetch_args){op->kv, op->batch.places, .fetched = g->kv_fetched});
}

static void attend_chosen(gpu_device *g, const attend_args *args)
{
    const attention_shape *s = &args->op.shape;
    kv_type type = args->op.kv.type;
    int stored = STORED_PITCH(kv_bits(type, KV_KEYS)) + STORED_PITCH(kv_bits(type, KV_VALUES));
    if (g->facts.has_mma)
        gpu_launch_kernel(g, type == KV_FP16 ? KERNEL_attend_mma_f16 : KERNEL_attend_mma,
                          (grid){args->count, args->splits, s->kv_heads}, THREADS,
                          (int)sizeof(attend_halves) + HALVES_TILE * stored, args);
    else
        gpu_launch_kernel(g, KERNEL_attend, (grid){args->splits, s->kv_heads, args->count}, THREADS,
                          sizeof(attend_tiles), args);
    if (g->facts.has_mma && args->op.batch.prefill)
        return;
    int threads = whole_sub_groups(
        g, s->head_size / VEC8 * (args->op.batch.prefill ? 1 : LANE_GROUP), WIDE_THREADS);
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
static const uint8_t *copy_cells_in(gpu_device *g, const attend_op *op, uint8_t *copy)
{
    fetch_args args = {op->kv, op->batch.places, .staged = copy};
    gpu_launch_kernel(g, KERNEL_kv_copy_in, (grid){.x = 8 * g->facts.processors}, FETCH_THREADS, 0,
                      &args);
    return copy;
}

void gpu_attend(device *d, const attend_op *op)
{
    gpu_device *g = (gpu_device *)d;
    const attention_shape *s = &op->shape;
    const gpu_scratch *scratch = scratch_for(g, op->batch.prefill);
    int heads =
        2 * s->kv_heads + (s->index_heads > 0) + (op->out.x ? s->heads + s->index_heads : 0);
    gpu_launch_kernel(g, KERNEL_kv_append,
                      (grid){.x = op->batch.n_tokens, .y = DIV_UP(heads, THREADS / LANE_GROUP)},
                      THREADS, 0, op);
    attend_args args = {.op = *op,
                        .splits = gpu_attend_splits(g, op->batch.prefill),
                        .tile = tile_positions(g),
                        .max_blocks = scratch->max_blocks,
                        .scores = scratch->scores,
                        .chosen = scratch->chosen,
                        .partial = scratch->attend_partial,
                        .softmax = scratch->attend_softmax};
    if (op->kv.offloaded && scratch->kv_copy && op->out.x && op->batch.spans == 1)
        args.staged = copy_cells_in(g, op, scratch->kv_copy);
    for (; args.first_row < op->batch.n_tokens; args.first_row += ATTEND_TOKENS) {
        args.count = MIN(ATTEND_TOKENS, op->batch.n_tokens - args.first_row);
        attend_rows(g, &args);
    }
}
