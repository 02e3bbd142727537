#include "gpu/attention/launch.h"

#include "device/kv_lines.h"
#include "gpu/attention/args.h"
#include "gpu/internal.h"

enum { ATTEND_TOKENS = 512 }; /* prefill attends so many at a time, which bounds the scratch */

/* A short context leaves out only splits that could have no tile, so it changes no bit. */
static int decode_splits(const attention_shape *s, int context)
{
    int most = DIV_UP(SPLIT_POSITIONS, (s->index_heads ? 2 : 1) * ATTEND_TILE);
    return MIN(DIV_UP(context, ATTEND_TILE), most);
}

/* A token reads about CELLS_FOR_A_TOKEN cells, so a copy of fewer for each token is the cheaper.
 * The room is taken even if it is too small, so that no batch needs more than the largest. */
static uint8_t *lay_out_kv_copy(const scratch_request *r, bump *c)
{
    enum { CELLS_FOR_A_TOKEN = 2048 };
    size_t cells = ROUND_UP((size_t)r->size.depth, KV_LINE);
    size_t most = (size_t)r->size.tokens * CELLS_FOR_A_TOKEN;
    uint8_t *room = bump_alloc(c, MIN(cells, most) * (size_t)r->limits.cell_bytes);
    return cells <= most ? room : NULL;
}

attention_scratch gpu_attention_scratch(const scratch_request *r, bump *c)
{
    const attention_shape *a = &r->shape->attention;
    size_t tokens = (size_t)MIN(r->size.tokens, ATTEND_TOKENS);
    size_t parts =
        r->prefill ? 0 : tokens * (size_t)(a->heads * decode_splits(a, r->limits.context));
    attention_scratch s = {.max_blocks = a->index_heads ? r->size.depth / a->index_block : 0};
    s.scores = BUMP_NEW(c, float, (size_t)s.max_blocks *tokens);
    s.chosen = BUMP_NEW(c, int32_t, (size_t)a->index_budget * tokens);
    s.partial = BUMP_NEW(c, float, (size_t)a->head_size *parts);
    s.softmax = BUMP_NEW(c, float, 2 * parts);
    if (r->prefill && r->size.depth > r->limits.vram_cells)
        s.kv_copy = lay_out_kv_copy(r, c);
    return s;
}

static void score_blocks(gpu_device *g, const attend_args *args)
{
    enum { GROUPS_A_PROCESSOR = 4 };
    const attend_op *op = &args->op;
    const gpu_variant *v = gpu_variant_for(&g->base.about, OP_SCORE, TYPE_F16, args->count);
    int token_tiles = op->batch.prefill ? DIV_UP(args->count, v->tile_tokens) : op->batch.spans;
    int block_tiles = op->out.x ? DIV_UP(args->max_blocks + 1, v->tile_rows) : 1;
    int enough = MAX(GROUPS_A_PROCESSOR * g->facts.processors / MAX(token_tiles, 2), 1);
    int query_bytes =
        v->kernel == KERNEL_score_mma ? op->shape.index_heads * (int)sizeof(index_queries) : 0;
    gpu_launch_variant(g, v, (grid){.x = MIN(block_tiles, enough), .y = token_tiles}, v->threads,
                       query_bytes, args);
}

static void choose_blocks(gpu_device *g, const attend_args *args)
{
    const attend_op *op = &args->op;
    gpu_launch_kernel(g, KERNEL_choose, (grid){.x = args->count}, WIDE_THREADS, 0, args);
    if (op->kv.offloaded && !args->kv_copy)
        gpu_launch_kernel(
            g, KERNEL_fetch_kv, (grid){.x = kv_set_count(&op->kv), .y = op->batch.spans},
            FETCH_THREADS, 0,
            &(fetch_args){
                .kv = op->kv, .places = op->batch.places, .fetched = g->decode.kv_fetched});
}

static void attend_chosen(gpu_device *g, const attend_args *args)
{
    const attention_shape *s = &args->op.shape;
    const gpu_variant *v = gpu_variant_for(&g->base.about, OP_ATTEND, (int)args->op.kv.type, 1);
    grid groups = {.x = args->count, .y = args->splits, .z = s->kv_heads};
    gpu_launch_variant(g, v, groups, v->threads, 0, args);
    if (args->op.batch.prefill)
        return; /* it has written the output itself */
    int threads = whole_sub_groups(g, s->head_size / VEC8 * LANE_GROUP, WIDE_THREADS);
    gpu_launch_kernel(g, KERNEL_combine, (grid){.x = s->heads, .y = args->count}, threads, 0, args);
}

static void attend_tokens(gpu_device *g, const attend_args *args)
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

/* Each cell in RAM then crosses PCIe once, and not once for each token that reads it. */
static const uint8_t *copy_cells_in(gpu_device *g, const attend_op *op, uint8_t *copy)
{
    fetch_args args = {.kv = op->kv, .places = op->batch.places, .kv_copy = copy};
    gpu_launch_kernel(g, KERNEL_kv_copy_in, (grid){.x = 8 * g->facts.processors}, FETCH_THREADS, 0,
                      &args);
    return copy;
}

void gpu_attend(device *d, const attend_op *op)
{
    gpu_device *g = (gpu_device *)d;
    const attention_shape *s = &op->shape;
    const attention_scratch *scratch = &scratch_for(g, op->batch.prefill)->attention;
    int heads =
        2 * s->kv_heads + (s->index_heads > 0) + (op->out.x ? s->heads + s->index_heads : 0);
    gpu_launch_kernel(g, KERNEL_kv_append,
                      (grid){.x = op->batch.n_tokens, .y = DIV_UP(heads, THREADS / LANE_GROUP)},
                      THREADS, 0, op);
    attend_args args = {.op = *op,
                        .splits = op->batch.prefill ? 1 : decode_splits(s, g->limits.context),
                        .max_blocks = scratch->max_blocks,
                        .scores = scratch->scores,
                        .chosen = scratch->chosen,
                        .partial = scratch->partial,
                        .softmax = scratch->softmax};
    if (op->kv.offloaded && scratch->kv_copy && op->out.x && op->batch.spans == 1)
        args.kv_copy = copy_cells_in(g, op, scratch->kv_copy);
    for (; args.first_token < op->batch.n_tokens; args.first_token += ATTEND_TOKENS) {
        args.count = MIN(ATTEND_TOKENS, op->batch.n_tokens - args.first_token);
        attend_tokens(g, &args);
    }
}
