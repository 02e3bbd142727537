#include "gpu/matmul/launch.h"

#include "gpu/matmul/launch_tiles.h"

gemm_matrix gpu_gemm_matrix(const gpu_device *g, matrix w)
{
    int slab = MAX(type_table[w.type].block_weights, TILE_GROUPS * QUANT_GROUP);
    return (gemm_matrix){.weights = w,
                         .book = g->books[w.type],
                         .groups = w.cols / QUANT_GROUP,
                         .slab_groups = slab / QUANT_GROUP,
                         .slab_bytes = (int)type_bytes(w.type, (size_t)slab)};
}

int gpu_gemm_raw_bytes(const gemm_matrix *m)
{
    return TYPE_IS_FLOAT(m->weights.type)
               ? 0
               : book_bytes(m->book) + TILE_ROWS * SLAB_PITCH(m->slab_bytes);
}

/* The bytes of weights for a work-group that takes one tile.
 *
 * Matrices that can be on chip all at once are spread so that they are, with a third of the shared
 * memory left for partials and codebooks. Those that take a few rounds go in small tiles, since the
 * last round leaves processors idle; over many rounds that is no matter. */
static int dense_tile_bytes(const device_facts *card, const smem_layout *l, size_t all_bytes)
{
    enum { SMALL = 24 << 10, LARGE = 32 << 10, LARGEST = 36 << 10, MANY_ROUNDS = 8 };
    int resident = l->tokens == 1 ? 4 : 3; /* work-groups on a processor */
    size_t on_chip = (size_t)MIN(card->smem_bytes / resident * 2 / 3, LARGEST);
    size_t spread = all_bytes / (size_t)(resident * card->processors);
    return spread <= on_chip ? (int)spread : spread <= MANY_ROUNDS * LARGE ? SMALL : LARGE;
}

/* The rows of each work-group of a GEMV; no result depends on them. In one wave, a work-group that
 * started late would hold up the end. */
static int dense_rows(const gpu_device *g, const smem_layout *l, matrix w, size_t all_bytes)
{
    enum { WAVES = 2 };
    int bytes = dense_tile_bytes(&g->base.about, l, all_bytes);
    if (TYPE_IS_FLOAT(w.type))
        return MAX(bytes / w.row_bytes / FLOAT_TILE_ROWS, 1) * FLOAT_TILE_ROWS;
    if (!l->streams)
        return DIV_UP(bytes, w.row_bytes);
    int groups = WAVES * l->resident * g->facts.processors;
    return (int)(all_bytes / (size_t)MAX(groups - MAX_MATMULS, 1) / (size_t)w.row_bytes) + 1;
}

static void launch_gemv(gpu_device *g, const matmul_op *op)
{
    const matrix *first = &op->parts->weights;
    const gpu_variant *v = gpu_variant_for(&g->base.about, OP_GEMV, first->type, op->n_tokens);
    smem_layout l = gpu_smem_layout(g, v, first->cols, 1);
    gemv_args args = {.in = op->in, .n_tokens = op->n_tokens, .count = op->count};
    int groups = 0;
    size_t bytes = 0;
    for (int i = 0; i < op->count; i++)
        bytes += matrix_bytes(op->parts[i].weights);
    for (const matmul_part *p = op->parts; p < op->parts + op->count; p++)
        if (!TYPE_IS_FLOAT(p->weights.type))
            gpu_fit_rows(g, &l, &p->weights, dense_rows(g, &l, p->weights, bytes));
    for (int i = 0; i < op->count; i++) {
        const matmul_part *p = &op->parts[i];
        int rows = dense_rows(g, &l, p->weights, bytes);
        dense_matmul *part = &args.parts[i];
        *part = (dense_matmul){.m = {.weights = p->weights, .group_rows = rows},
                               .bias = p->bias,
                               .out = p->out,
                               .first_group = groups};
        if (!TYPE_IS_FLOAT(p->weights.type))
            gpu_lay_out_rows(g, &l, &part->m, &p->weights, rows);
        groups += DIV_UP(p->weights.rows, part->m.group_rows);
    }
    g->scope_bytes = bytes;
    gpu_launch_variant(g, v, (grid){.x = groups}, l.threads, l.smem_bytes, &args);
}

bool gpu_slices_cover(int cols)
{
    return cols <= MOST_SLICES * SLICE_COLS && cols % QUANT_GROUP == 0;
}

int gpu_slice_threads(const gpu_device *g, const gpu_variant *v, int cols)
{
    int lanes = g->facts.lanes, each = kernel_needs(v->kernel) ? SLICE_COLS : lanes * VEC8;
    return MAX(DIV_UP(cols, each) * lanes, SLICE_TOKENS * SLICE_ROWS);
}

int gpu_slice_rows(const gpu_device *g, int all_rows)
{
    return MIN(DIV_UP(all_rows, g->facts.processors * SLICE_TILE_ROWS), SLICE_TILES) *
           SLICE_TILE_ROWS;
}

static bool suits_bf16_gemv(const matmul_op *op)
{
    for (const matmul_part *p = op->parts; p < op->parts + op->count; p++)
        if (p->weights.type != TYPE_BF16)
            return false;
    return op->parts->weights.cols <= WIDE_THREADS * VEC8;
}

/* For the kernels that read float weights in place. Its work-groups follow those of the grid. */
static void add_float_part(gemv_args *args, grid *tiles, const matmul_part *p, int group_rows)
{
    args->parts[args->count++] =
        (dense_matmul){.m = {.weights = p->weights, .group_rows = group_rows},
                       .bias = p->bias,
                       .out = p->out,
                       .first_group = tiles->x};
    tiles->x += DIV_UP(p->weights.rows, group_rows);
}

static void launch_bf16_gemv(gpu_device *g, const matmul_op *op)
{
    int cols = op->parts->weights.cols, all_rows = 0;
    const gpu_variant *v = gpu_slices_cover(cols) ? gpu_variant_for(&g->base.about, OP_GEMV_BF16,
                                                                    TYPE_BF16, op->n_tokens)
                                                  : gpu_general_variant(OP_GEMV_BF16, op->n_tokens);
    gemv_args args = {.in = op->in, .n_tokens = op->n_tokens};
    grid tiles = {.y = DIV_UP(op->n_tokens, v->tile_tokens)};
    for (const matmul_part *p = op->parts; p < op->parts + op->count; p++) {
        all_rows += tiles.y * (p->weights.rows + v->tile_rows);
        g->scope_bytes += matrix_bytes(p->weights);
    }
    for (const matmul_part *p = op->parts; p < op->parts + op->count; p++)
        add_float_part(&args, &tiles, p, gpu_slice_rows(g, all_rows));
    gpu_launch_variant(g, v, tiles, gpu_slice_threads(g, v, cols), 0, &args);
}

/* NULL if the matrix goes by GEMV. A block type gives the same bits either way, so it may go by the
 * count of tokens; a float type may not. */
static const gpu_variant *gemm_variant(const gpu_device *g, const matmul_op *op, matrix w)
{
    if (!op->prefill || (!TYPE_IS_FLOAT(w.type) && op->n_tokens <= 2 * MAX_WINDOW))
        return NULL;
    gemm_matrix m = gpu_gemm_matrix(g, w);
    const gpu_variant *v = gpu_variant_for(&g->base.about, OP_GEMM, w.type, op->n_tokens);
    return v && v->smem_bytes + gpu_gemm_raw_bytes(&m) <= g->facts.smem_bytes ? v : NULL;
}

static void launch_block_gemm(gpu_device *g, const gpu_variant *v, const matmul_op *op,
                              const matmul_part *p)
{
    gemm_args args = {.m = {gpu_gemm_matrix(g, p->weights)},
                      .in = op->in,
                      .n_tokens = op->n_tokens,
                      .in_step = p->weights.cols,
                      .bias = p->bias,
                      .out = p->out,
                      .out_step = p->weights.rows};
    grid tiles = {.x = DIV_UP(p->weights.rows, v->tile_rows),
                  .y = DIV_UP(op->n_tokens, v->tile_tokens)};
    gpu_launch_variant(g, v, tiles, v->threads, gpu_gemm_raw_bytes(args.m), &args);
}

/* Matrices of a float type are often small, so those with one kernel share a launch. It takes them
 * from `gemms`, which has each part's variant. */
static void launch_float_gemm(gpu_device *g, const gpu_variant *v, const matmul_op *op,
                              const gpu_variant **gemms)
{
    gemv_args args = {.in = op->in, .n_tokens = op->n_tokens};
    grid tiles = {.y = DIV_UP(op->n_tokens, v->tile_tokens)};
    for (int i = 0; i < op->count; i++) {
        if (!gemms[i] || gemms[i]->kernel != v->kernel)
            continue;
        if (gemms[i]->smem_bytes > v->smem_bytes)
            v = gemms[i]; /* it has room for all */
        gemms[i] = NULL;
        add_float_part(&args, &tiles, &op->parts[i], v->tile_rows);
    }
    gpu_launch_variant(g, v, tiles, v->threads, 0, &args);
}

void gpu_matmul(device *d, const matmul_op *op)
{
    gpu_device *g = (gpu_device *)d;
    matmul_op rest = {.in = op->in, .n_tokens = op->n_tokens};
    const gpu_variant *gemms[MAX_MATMULS] = {0};
    for (int i = 0; i < op->count; i++) {
        gemms[i] = gemm_variant(g, op, op->parts[i].weights);
        if (!gemms[i])
            rest.parts[rest.count++] = op->parts[i];
    }
    for (int i = 0; i < op->count; i++) {
        if (gemms[i] && TYPE_IS_FLOAT(op->parts[i].weights.type))
            launch_float_gemm(g, gemms[i], op, gemms);
        else if (gemms[i])
            launch_block_gemm(g, gemms[i], op, &op->parts[i]);
    }
    if (rest.count && suits_bf16_gemv(&rest))
        launch_bf16_gemv(g, &rest);
    else if (rest.count)
        launch_gemv(g, &rest);
}
