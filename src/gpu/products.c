/* products.c - how a product is cut into work-groups, and the launch of dense ones. */
#include "gpu/products.h"

/* It has the count of threads from 128 up that leaves fewest idle when each keeps one group. */
staged_launch gpu_staged_launch(const gpu_device *g, int cols, int matrices, int tokens)
{
    staged_launch best = {tokens, matrices, THREADS, (int)sizeof(float[TABLE_FLOATS])};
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

static int slot_bytes(const staged_launch *l, const matrix *w)
{
    return l->tokens * TERM_PITCH(w->cols) * (int)sizeof(float);
}

static int rows_that_fit(const gpu_device *g, const staged_launch *l, const matrix *w,
                         int other_bytes)
{
    int room = g->facts.local_bytes - STAGE_START - slot_bytes(l, w) - other_bytes, each = 0;
    for (int i = 0; i < l->matrices; i++) {
        room -= book_bytes(g->books[w[i].type]) + STAGED_BYTES(LINE);
        each += slot_bytes(l, w) + (TYPE_IS_FLOAT(w[i].type) ? 0 : w[i].row_bytes);
    }
    return MAX(room / each, 1);
}

/* Lays out about so many rows of the launch's one or two matrices, of one shape. */
void gpu_stage_rows(const gpu_device *g, staged_launch *l, staged_matrix *out, const matrix *w,
                    int rows, int other_bytes)
{
    int groups = w->cols / GROUP, walkers = l->threads / l->matrices, span = MIN(groups, walkers);
    int lanes = walkers / span, at = STAGE_START;
    rows = MIN(MAX(rows < lanes ? rows : rows / lanes * lanes, 1),
               rows_that_fit(g, l, w, other_bytes));
    for (int i = 0; i < l->matrices; i++) {
        bool same_book = i && w[i].type == w->type, floats = TYPE_IS_FLOAT(w[i].type);
        codebook book = same_book ? (codebook){0} : g->books[w[i].type];
        out[i] = (staged_matrix){.weights = w[i],
                                 .book = book,
                                 .book_at = same_book ? out->book_at : at,
                                 .rows_at = floats ? 0 : at + book_bytes(book),
                                 .tile_rows = rows,
                                 .groups = groups,
                                 .term_pitch = TERM_PITCH(w->cols),
                                 .span = span,
                                 .lanes = lanes,
                                 .per_span = DIV_UP(1 << 16, span)};
        at += book_bytes(book) + (floats ? 0 : STAGED_BYTES(rows * w[i].row_bytes));
    }
    out->terms_at = at;
    l->local_bytes = MAX(l->local_bytes, at + (1 + rows * l->matrices) * slot_bytes(l, w));
}

tiled_matrix gpu_tile(const gpu_device *g, matrix w)
{
    int slab = MAX(type_table[w.type].block_weights, TILE_GROUPS * GROUP);
    return (tiled_matrix){w, g->books[w.type], w.cols / GROUP, slab / GROUP,
                          (int)type_bytes(w.type, (size_t)slab)};
}

bool gpu_has_tiles(const gpu_device *g)
{
    return g->facts.matrix_tiles || g->facts.square_tiles;
}

int gpu_tiled_bytes(const gpu_device *g, const tiled_matrix *m)
{
    if (TYPE_IS_FLOAT(m->weights.type))
        return FLOAT_STAGES *
               (TILE_TOKENS * FLOAT_PITCH +
                TILE_ROWS * (m->weights.type == TYPE_F32 ? FLOAT_PITCH : 2 * FLOAT_STEP));
    int unpacked = (int)(g->facts.square_tiles ? sizeof(square_tiles) : sizeof(int8_tiles));
    int raw = m->book.count * (int)sizeof(uint32_t) + TILE_ROWS * SLAB_PITCH(m->slab_bytes);
    return unpacked + raw;
}

void gpu_launch_tiles(gpu_device *g, grid groups, int local_bytes, const tiled_args *args)
{
    gpu_launch_kernel(g, g->facts.square_tiles ? KERNEL_tiled_squares : KERNEL_tiled_int8, groups,
                      THREADS, local_bytes, args);
}

/* A matrix that can be on chip all at once is spread so that it is. One that takes a few rounds
 * goes in small tiles, since the last round leaves processors idle; over many rounds that is no
 * matter. */
static int dense_tile_rows(const gpu_device *g, const staged_launch *l, matrix w, size_t all_bytes)
{
    enum { SMALL = 16 << 10, LARGE = 32 << 10, LARGEST = 36 << 10, MOST_TERM_BYTES = 24 << 10 };
    size_t spread = all_bytes / (size_t)((l->tokens == 1 ? 4 : 3) * g->facts.processors);
    int bytes = spread <= LARGEST ? (int)spread : spread <= 8 * LARGE ? SMALL : LARGE;
    if (TYPE_IS_FLOAT(w.type))
        return MAX(bytes / w.row_bytes / FLOAT_TILE_ROWS, 1) * FLOAT_TILE_ROWS;
    int rows = MIN(DIV_UP(bytes, w.row_bytes), MOST_TERM_BYTES / slot_bytes(l, &w));
    return MIN(MAX(rows, l->threads / (w.cols / GROUP)), l->threads / l->tokens);
}

static void project_few(gpu_device *g, const project_op *op)
{
    staged_launch l = gpu_staged_launch(g, op->products->weights.cols, 1, op->rows == 1 ? 1 : 4);
    project_args args = {.in = op->in, .rows = op->rows, .count = op->count};
    int groups = 0;
    size_t bytes = 0;
    for (int i = 0; i < op->count; i++)
        bytes += matrix_bytes(op->products[i].weights);
    for (int i = 0; i < op->count; i++) {
        const product *p = &op->products[i];
        int rows = dense_tile_rows(g, &l, p->weights, bytes);
        dense_product *part = &args.parts[i];
        *part = (dense_product){{p->weights, .tile_rows = rows}, p->bias, p->out, groups};
        if (!TYPE_IS_FLOAT(p->weights.type))
            gpu_stage_rows(g, &l, &part->m, &p->weights, rows, 0);
        groups += DIV_UP(p->weights.rows, part->m.tile_rows);
    }
    g->stage_bytes = bytes;
    gpu_launch_kernel(g, l.tokens == 1 ? KERNEL_project1 : KERNEL_project4, (grid){.x = groups},
                      l.threads, l.local_bytes, &args);
}

/* A block type gives the same bits either way, so it may go by the count of rows; a float type may
 * not. */
static bool suits_tiles(const gpu_device *g, const project_op *op, const tiled_matrix *m)
{
    return op->prompt && gpu_tiled_bytes(g, m) <= g->facts.local_bytes &&
           (TYPE_IS_FLOAT(m->weights.type) ? g->facts.matrix_tiles
                                           : gpu_has_tiles(g) && op->rows > 2 * MAX_WINDOW);
}

void gpu_project(device *d, const project_op *op)
{
    gpu_device *g = (gpu_device *)d;
    project_op rest = *op;
    project_args floats = {.in = op->in, .rows = op->rows};
    int token_tiles = DIV_UP(op->rows, TILE_TOKENS), float_tiles = 0, float_local = 0;
    rest.count = 0;
    for (const product *p = op->products; p < op->products + op->count; p++) {
        tiled_matrix m = gpu_tile(g, p->weights);
        int tiles = DIV_UP(p->weights.rows, TILE_ROWS);
        if (!suits_tiles(g, op, &m)) {
            rest.products[rest.count++] = *p;
        } else if (TYPE_IS_FLOAT(p->weights.type)) { /* often small, so they share a launch */
            floats.parts[floats.count++] =
                (dense_product){{.weights = p->weights}, p->bias, p->out, float_tiles};
            float_tiles += tiles;
            float_local = MAX(float_local, gpu_tiled_bytes(g, &m));
        } else {
            tiled_args args = {.m = {m},
                               .in = op->in,
                               .rows = op->rows,
                               .in_step = p->weights.cols,
                               .bias = p->bias,
                               .out = p->out,
                               .out_step = p->weights.rows};
            gpu_launch_tiles(g, (grid){.x = tiles, .y = token_tiles}, gpu_tiled_bytes(g, &m),
                             &args);
        }
    }
    if (floats.count)
        gpu_launch_kernel(g, KERNEL_tiled_float, (grid){.x = float_tiles, .y = token_tiles},
                          THREADS, float_local, &floats);
    if (rest.count)
        project_few(g, &rest);
}
