/* launch.c - how a matmul is cut into work-groups, and the launch of dense ones. */
#include "gpu/matmul/launch.h"

/* It has the count of threads from 128 up that leaves fewest idle when each keeps one group. */
smem_layout gpu_smem_layout(const gpu_device *g, int cols, int matrices, int tokens)
{
    smem_layout best = {tokens, matrices, THREADS, (int)sizeof(float[TABLE_FLOATS])};
    int groups = matrices * cols / GROUP;
    double best_use = 0;
    for (int threads = 128; threads <= THREADS; threads += g->facts.lanes) {
        int busy = groups > threads ? groups : threads / groups * groups;
        int places = ROUND_UP(groups, threads);
        double use = (double)busy / places;
        if (use > best_use) {
            best.threads = threads;
            best_use = use;
        }
    }
    return best;
}

static int book_bytes(codebook book)
{
    return book.count * (int)sizeof(uint32_t);
}

static int slot_bytes(const smem_layout *l, const matrix *w)
{
    return l->tokens * PARTIAL_PITCH(w->cols) * (int)sizeof(float);
}

static int rows_that_fit(const gpu_device *g, const smem_layout *l, const matrix *w,
                         int other_bytes)
{
    int room = g->facts.smem_bytes - SMEM_START - slot_bytes(l, w) - other_bytes, each = 0;
    for (int i = 0; i < l->matrices; i++) {
        room -= book_bytes(g->books[w[i].type]) + SMEM_COPY_BYTES(LINE);
        each += slot_bytes(l, w) + (TYPE_IS_FLOAT(w[i].type) ? 0 : w[i].row_bytes);
    }
    return MAX(room / each, 1);
}

/* Lays out about so many rows of the launch's one or two matrices, of one shape. */
void gpu_lay_out_rows(const gpu_device *g, smem_layout *l, smem_matrix *out, const matrix *w,
                      int rows, int other_bytes)
{
    int groups = w->cols / GROUP, walkers = l->threads / l->matrices, span = MIN(groups, walkers);
    int lanes = walkers / span, at = SMEM_START;
    rows = MIN(MAX(rows < lanes ? rows : rows / lanes * lanes, 1),
               rows_that_fit(g, l, w, other_bytes));
    for (int i = 0; i < l->matrices; i++) {
        bool same_book = i && w[i].type == w->type, floats = TYPE_IS_FLOAT(w[i].type);
        codebook book = same_book ? (codebook){0} : g->books[w[i].type];
        out[i] = (smem_matrix){.weights = w[i],
                               .book = book,
                               .book_at = same_book ? out->book_at : at,
                               .rows_at = floats ? 0 : at + book_bytes(book),
                               .tile_rows = rows,
                               .groups = groups,
                               .partial_pitch = PARTIAL_PITCH(w->cols),
                               .span = span,
                               .lanes = lanes,
                               .per_span = DIV_UP(1 << 16, span)};
        at += book_bytes(book) + (floats ? 0 : SMEM_COPY_BYTES(rows * w[i].row_bytes));
    }
    out->partials_at = at;
    l->smem_bytes = MAX(l->smem_bytes, at + (1 + rows * l->matrices) * slot_bytes(l, w));
}

gemm_matrix gpu_gemm_matrix(const gpu_device *g, matrix w)
{
    int slab = MAX(type_table[w.type].block_weights, TILE_GROUPS * GROUP);
    return (gemm_matrix){w, g->books[w.type], w.cols / GROUP, slab / GROUP,
                         (int)type_bytes(w.type, (size_t)slab)};
}

bool gpu_has_gemm(const gpu_device *g)
{
    return g->facts.has_mma || g->facts.has_wmma_tiles;
}

int gpu_gemm_smem_bytes(const gpu_device *g, const gemm_matrix *m)
{
    if (TYPE_IS_FLOAT(m->weights.type))
        return FLOAT_STAGES *
               (TILE_TOKENS * FLOAT_PITCH +
                TILE_ROWS * (m->weights.type == TYPE_F32 ? FLOAT_PITCH : 2 * FLOAT_STEP));
    int unpacked = (int)(g->facts.has_wmma_tiles ? sizeof(wmma_tiles) : sizeof(int8_tiles));
    int raw = m->book.count * (int)sizeof(uint32_t) + TILE_ROWS * SLAB_PITCH(m->slab_bytes);
    return unpacked + raw;
}

void gpu_launch_gemm(gpu_device *g, grid groups, int smem_bytes, const gemm_args *args)
{
    gpu_launch_kernel(g, g->facts.has_wmma_tiles ? KERNEL_gemm_q_wmma : KERNEL_gemm_q_mma, groups,
                      THREADS, smem_bytes, args);
}

/* A matrix that can be on chip all at once is spread so that it is. One that takes a few rounds
 * goes in small tiles, since the last round leaves processors idle; over many rounds that is no
 * matter. */
static int dense_tile_rows(const gpu_device *g, const smem_layout *l, matrix w, size_t all_bytes)
{
    enum { SMALL = 16 << 10, LARGE = 32 << 10, LARGEST = 36 << 10, MOST_PARTIAL_BYTES = 24 << 10 };
    size_t spread = all_bytes / (size_t)((l->tokens == 1 ? 4 : 3) * g->facts.processors);
    int bytes = spread <= LARGEST ? (int)spread : spread <= 8 * LARGE ? SMALL : LARGE;
    if (TYPE_IS_FLOAT(w.type))
        return MAX(bytes / w.row_bytes / FLOAT_TILE_ROWS, 1) * FLOAT_TILE_ROWS;
    int rows = MIN(DIV_UP(bytes, w.row_bytes), MOST_PARTIAL_BYTES / slot_bytes(l, &w));
    return MIN(MAX(rows, l->threads / (w.cols / GROUP)), l->threads / l->tokens);
}

static void launch_gemv(gpu_device *g, const matmul_op *op)
{
    smem_layout l = gpu_smem_layout(g, op->parts->weights.cols, 1, op->n_tokens == 1 ? 1 : 4);
    gemv_args args = {.in = op->in, .n_tokens = op->n_tokens, .count = op->count};
    int groups = 0;
    size_t bytes = 0;
    for (int i = 0; i < op->count; i++)
        bytes += matrix_bytes(op->parts[i].weights);
    for (int i = 0; i < op->count; i++) {
        const matmul_part *p = &op->parts[i];
        int rows = dense_tile_rows(g, &l, p->weights, bytes);
        dense_matmul *part = &args.parts[i];
        *part = (dense_matmul){{p->weights, .tile_rows = rows}, p->bias, p->out, groups};
        if (!TYPE_IS_FLOAT(p->weights.type))
            gpu_lay_out_rows(g, &l, &part->m, &p->weights, rows, 0);
        groups += DIV_UP(p->weights.rows, part->m.tile_rows);
    }
    g->scope_bytes = bytes;
    gpu_launch_kernel(g, l.tokens == 1 ? KERNEL_gemv1 : KERNEL_gemv4, (grid){.x = groups},
                      l.threads, l.smem_bytes, &args);
}

/* A block type gives the same bits either way, so it may go by the count of rows; a float type may
 * not. */
static bool suits_gemm(const gpu_device *g, const matmul_op *op, const gemm_matrix *m)
{
    return op->prefill && gpu_gemm_smem_bytes(g, m) <= g->facts.smem_bytes &&
           (TYPE_IS_FLOAT(m->weights.type) ? g->facts.has_mma
                                           : gpu_has_gemm(g) && op->n_tokens > 2 * MAX_WINDOW);
}

void gpu_matmul(device *d, const matmul_op *op)
{
    gpu_device *g = (gpu_device *)d;
    matmul_op rest = *op;
    gemv_args floats = {.in = op->in, .n_tokens = op->n_tokens};
    int token_tiles = DIV_UP(op->n_tokens, TILE_TOKENS), float_tiles = 0, float_smem = 0;
    rest.count = 0;
    for (const matmul_part *p = op->parts; p < op->parts + op->count; p++) {
        gemm_matrix m = gpu_gemm_matrix(g, p->weights);
        int tiles = DIV_UP(p->weights.rows, TILE_ROWS);
        if (!suits_gemm(g, op, &m)) {
            rest.parts[rest.count++] = *p;
        } else if (TYPE_IS_FLOAT(p->weights.type)) { /* often small, so they share a launch */
            floats.parts[floats.count++] =
                (dense_matmul){{.weights = p->weights}, p->bias, p->out, float_tiles};
            float_tiles += tiles;
            float_smem = MAX(float_smem, gpu_gemm_smem_bytes(g, &m));
        } else {
            gemm_args args = {.m = {m},
                              .in = op->in,
                              .n_tokens = op->n_tokens,
                              .in_step = p->weights.cols,
                              .bias = p->bias,
                              .out = p->out,
                              .out_step = p->weights.rows};
            gpu_launch_gemm(g, (grid){.x = tiles, .y = token_tiles}, gpu_gemm_smem_bytes(g, &m),
                            &args);
        }
    }
    if (floats.count)
        gpu_launch_kernel(g, KERNEL_gemm_float_mma, (grid){.x = float_tiles, .y = token_tiles},
                          THREADS, float_smem, &floats);
    if (rest.count)
        launch_gemv(g, &rest);
}
