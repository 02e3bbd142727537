/* launch_gemv.c - the tiles and shared memory of expert_gemv.c. */
#include "gpu/matmul/launch_tiles.h"
#include "gpu/moe/layer.h"

/* The rows of each work-group. They are few even if it streams, since the jobs differ in cost. */
static int expert_rows(const smem_layout *layout, bool down)
{
    enum { UP_ROWS = 8, DOWN_ROWS = 64, STREAMED_UP_ROWS = 32, STREAMED_DOWN_ROWS = 128 };
    if (layout->streams)
        return down ? STREAMED_DOWN_ROWS : STREAMED_UP_ROWS;
    return down ? DOWN_ROWS : UP_ROWS;
}

/* The down kernels round their tokens' h to int8 in shared memory. */
static int rounded_h_bytes(const expert_layer *l, const gpu_variant *v)
{
    int groups = 0, each = v->kernel == KERNEL_down_short ? (int)sizeof(ready_group)
                                                          : QUANT_GROUP + (int)sizeof(float);
    for (int kind = l->first_kind; kind < EXPERT_KINDS; kind++)
        groups = MAX(groups, l->parts[kind][DOWN].cols / QUANT_GROUP);
    return v->tile_tokens * groups * each;
}

static const gpu_variant *down_variant(const expert_layer *l)
{
    bool is_short = true;
    for (int kind = l->first_kind; kind < EXPERT_KINDS; kind++)
        is_short &= !TYPE_IS_FLOAT(l->parts[kind][DOWN].type) &&
                    l->parts[kind][DOWN].row_bytes <= SHORT_TILE_BYTES / LEAST_SHORT_ROWS;
    return is_short ? gpu_variant_for(&l->g->base.about, OP_EXPERT_DOWN,
                                      l->parts[ROUTED_EXPERT][DOWN].type, l->op->n_tokens)
                    : gpu_general_variant(OP_EXPERT_DOWN, l->op->n_tokens);
}

static void lay_out_short_rows(const gpu_device *g, smem_layout *layout, smem_matrix *out, matrix w)
{
    codebook book = g->books[w.type];
    *out = (smem_matrix){
        .weights = w,
        .book = book,
        .book_at = SMEM_START,
        .rows_at = SMEM_START + book_bytes(book),
        .tile_rows =
            MIN(SHORT_TILE_BYTES / w.row_bytes / LEAST_SHORT_ROWS * LEAST_SHORT_ROWS, SHORT_ROWS),
        .groups = w.cols / QUANT_GROUP};
    out->group_rows = out->tile_rows;
    layout->threads = SHORT_ROWS;
    layout->smem_bytes =
        MAX(layout->smem_bytes, out->rows_at + SMEM_COPY_BYTES(out->tile_rows * w.row_bytes));
}

/* `part` is GATE, for gate and up together, or DOWN. */
static void launch_expert_gemv(const expert_layer *l, int part)
{
    gpu_device *g = l->g;
    const moe_scratch *s = l->scratch;
    const matrix *routed = &l->parts[ROUTED_EXPERT][part];
    bool down = part == DOWN;
    const gpu_variant *v =
        down ? down_variant(l)
             : gpu_variant_for(&g->base.about, OP_EXPERT_GATE_UP, routed->type, l->op->n_tokens);
    smem_layout layout = gpu_smem_layout(g, v, routed->cols, down ? 1 : 2);
    layout.other_bytes = down ? rounded_h_bytes(l, v) : 0;
    gpu_fit_rows(g, &layout, routed, expert_rows(&layout, down));
    experts_args a = {
        .jobs = s->jobs,
        .uses = s->uses,
        .shared_uses = l->first_kind == SHARED_EXPERT ? l->op->n_tokens : 0,
        .mixes_jobs = l->op->from.can_miss && !l->op->from.prefetched,
        .in = l->op->in,
        .h = s->h.x,
        .h_step = s->h_step,
        .sums = l->sums,
        .slot_offsets = {l->op->from.slot_offsets[part], l->op->from.slot_offsets[UP]}};
    int runs = 0;
    for (int kind = l->first_kind; kind < EXPERT_KINDS; kind++) {
        const matrix *w = &l->parts[kind][part];
        if (v->kernel == KERNEL_down_short)
            lay_out_short_rows(g, &layout, a.parts[kind], *w);
        else
            gpu_lay_out_rows(g, &layout, a.parts[kind], w, expert_rows(&layout, down));
        runs = MAX(runs, DIV_UP(w->rows, a.parts[kind]->group_rows));
    }
    a.inputs_at = layout.smem_bytes;
    grid groups =
        a.mixes_jobs ? (grid){.x = l->max_jobs, .y = runs} : (grid){.x = runs, .y = l->max_jobs};
    gpu_launch_variant(g, v, groups, layout.threads, a.inputs_at + layout.other_bytes, &a);
}

void gpu_gemv_experts(const expert_layer *l)
{
    launch_expert_gemv(l, GATE);
    launch_expert_gemv(l, DOWN);
}
