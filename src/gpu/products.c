/* products.c - how a product is cut into work-groups, and the launch of dense ones. */
#include "gpu/products.h"

enum { USUAL_TILE = 24 << 10, LARGEST_TILE = 36 << 10, MOST_TERM_BYTES = 24 << 10 };

/* The count of threads from 128 up that leaves fewest idle when each keeps one group of a row. */
int gpu_threads_for(const gpu_device *g, int cols)
{
    int groups = cols / GROUP, best = THREADS;
    double best_use = 0;
    for (int threads = 128; threads <= THREADS; threads += g->facts.lanes) {
        int busy = groups > threads ? groups : threads / groups * groups;
        int places = ROUND_UP(groups, threads);
        double use = (double)busy / places;
        if (use > best_use) {
            best = threads;
            best_use = use;
        }
    }
    return best;
}

tiled_matrix gpu_tile(const gpu_device *g, matrix w, int rows, int threads)
{
    int slab = MAX(type_table[w.type].block_weights, TILE_GROUPS * GROUP);
    int groups = w.cols / GROUP, span = MIN(groups, threads);
    codebook book = g->books[w.type];
    int staged = book.count * (int)sizeof(uint32_t) + STAGED_BYTES(rows * w.row_bytes);
    return (tiled_matrix){.weights = w,
                          .book = book,
                          .tile_rows = rows,
                          .staged_bytes = TYPE_IS_FLOAT(w.type) ? 0 : staged,
                          .groups = groups,
                          .term_pitch = TERM_PITCH(w.cols),
                          .span = span,
                          .lanes = threads / span,
                          .per_span = DIV_UP(1 << 16, span),
                          .slab_groups = slab / GROUP,
                          .slab_bytes = (int)type_bytes(w.type, (size_t)slab)};
}

int gpu_term_bytes(int tokens, int rows, int cols)
{
    return tokens * (rows + 1) * TERM_PITCH(cols) * (int)sizeof(float);
}

/* The most rows of each of `count` matrices that fit in local memory with their terms. */
int gpu_most_rows(const gpu_device *g, const matrix *w, int count, int tokens, int other_bytes)
{
    int terms = gpu_term_bytes(tokens, 0, w->cols), each = 0;
    int room = g->facts.local_bytes - STAGE_START - terms - other_bytes;
    for (int i = 0; i < count; i++) {
        room -= g->books[w[i].type].count * (int)sizeof(uint32_t) + STAGED_BYTES(LINE);
        each += terms + (TYPE_IS_FLOAT(w[i].type) ? 0 : w[i].row_bytes);
    }
    return MAX(room / each, 1);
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
    return MAX(unpacked + raw, (int)sizeof(float[TILE_TOKENS][TURNED_PITCH]));
}

void gpu_launch_tiles(gpu_device *g, grid groups, int local_bytes, const tiled_args *args)
{
    gpu_launch_kernel(g, g->facts.square_tiles ? KERNEL_tiled_squares : KERNEL_tiled_int8, groups,
                      THREADS, local_bytes, args);
}

/* A matrix that can be on chip all at once is spread so that it is. A larger one goes in tiles of
 * which several fit on a processor. */
static int dense_tile_rows(const gpu_device *g, matrix w, int threads, int tokens, size_t all_bytes)
{
    size_t spread = all_bytes / (size_t)((tokens == 1 ? 4 : 3) * g->facts.processors);
    int bytes = spread <= LARGEST_TILE ? (int)spread : USUAL_TILE;
    if (TYPE_IS_FLOAT(w.type))
        return MAX(bytes / w.row_bytes / FLOAT_TILE_ROWS, 1) * FLOAT_TILE_ROWS;
    int lanes = MAX(threads / (w.cols / GROUP), 1);
    int rows = MIN(bytes / w.row_bytes, MOST_TERM_BYTES / gpu_term_bytes(tokens, 0, w.cols));
    return MIN(MAX(rows / lanes, 1) * lanes, gpu_most_rows(g, &w, 1, tokens, 0));
}

static void project_few(gpu_device *g, const project_op *op)
{
    int tokens = op->rows == 1 ? 1 : 4, threads = gpu_threads_for(g, op->products->weights.cols);
    int groups = 0, local = (int)sizeof(float[THREADS]);
    project_args args = {.in = op->in, .rows = op->rows, .count = op->count};
    size_t bytes = 0;
    for (int i = 0; i < op->count; i++)
        bytes += matrix_bytes(op->products[i].weights);
    for (int i = 0; i < op->count; i++) {
        const product *p = &op->products[i];
        tiled_matrix m = gpu_tile(g, p->weights,
                                  dense_tile_rows(g, p->weights, threads, tokens, bytes), threads);
        args.parts[i] = (tiled_product){m, p->bias, p->out, groups};
        groups += DIV_UP(p->weights.rows, m.tile_rows);
        if (!TYPE_IS_FLOAT(p->weights.type))
            local = MAX(local, STAGE_START + m.staged_bytes +
                                   gpu_term_bytes(tokens, m.tile_rows, p->weights.cols));
    }
    g->stage_bytes = bytes;
    gpu_launch_kernel(g, tokens == 1 ? KERNEL_project1 : KERNEL_project4, (grid){.x = groups},
                      threads, local, &args);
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
        tiled_matrix m = gpu_tile(g, p->weights, TILE_ROWS, THREADS);
        int tiles = DIV_UP(p->weights.rows, TILE_ROWS);
        if (!suits_tiles(g, op, &m)) {
            rest.products[rest.count++] = *p;
        } else if (TYPE_IS_FLOAT(p->weights.type)) { /* often small, so they share a launch */
            floats.parts[floats.count++] = (tiled_product){m, p->bias, p->out, float_tiles};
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
