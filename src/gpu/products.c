/* products.c - how a product is cut into work-groups, and the launch of dense ones. */
#include "gpu/products.h"

enum { LEAST_BUDGET = 32 << 10 };
enum { FLOAT_ROW_COST = 4 }; /* in rows of a block type */

typedef struct {
    int groups_each, walkers, folders, tile_kib;
} stream_style;

/* For each kind, with one token and with more. */
static const stream_style styles[][2] = {
    [STREAM_DENSE] = {{2, 320, 32, 32}, {2, 320, 32, 32}},
    [STREAM_GATE_UP] = {{2, 320, 32, 16}, {2, 320, 32, 24}},
    [STREAM_DOWN] = {{2, 320, 32, 24}, {2, 320, 32, 24}},
};

/* One processor is left to the planner. */
stream_launch gpu_stream_launch(const gpu_device *g, stream_kind kind, int cols, int tokens)
{
    stream_style style = styles[kind][tokens > 1];
    int groups = cols / GROUP, matrices = kind == STREAM_GATE_UP ? 2 : 1;
    int most = style.walkers / matrices, processors = g->facts.processors - (matrices > 1);
    int walkers = groups > most ? DIV_UP(groups, DIV_UP(groups, most)) : most / groups * groups;
    return (stream_launch){.tokens = tokens,
                           .matrices = matrices,
                           .threads = ROUND_UP(matrices * walkers + style.folders, g->facts.lanes),
                           .walkers = walkers,
                           .groups = style.groups_each * MAX(processors, 1),
                           .budget =
                               MAX(g->facts.local_bytes / style.groups_each - 1024, LEAST_BUDGET),
                           .tile_bytes = style.tile_kib << 10,
                           .terms_at = STAGE_START};
}

int gpu_stream_lanes(const stream_launch *l, int cols)
{
    return MAX(l->walkers / (cols / GROUP), 1);
}

static int book_bytes(codebook book)
{
    return book.count * (int)sizeof(uint32_t);
}

static int slot_bytes(const stream_launch *l, const matrix *w)
{
    return l->tokens * TERM_PITCH(w->cols) * (int)sizeof(float);
}

static int staged_row_bytes(const matrix *w)
{
    return TYPE_IS_FLOAT(w->type) ? 0 : w->row_bytes;
}

/* The most rows of a tile, with so many buffers and tables. */
static int rows_that_fit(const gpu_device *g, const stream_launch *l, const matrix *w, int buffers)
{
    int room = l->budget - STAGE_START - 2 * slot_bytes(l, w), row = 0;
    for (int i = 0; i < l->matrices; i++) {
        room -= book_bytes(g->books[w[i].type]) + buffers * STAGED_BYTES(LINE);
        row += staged_row_bytes(&w[i]) + slot_bytes(l, w);
    }
    return MAX(MIN(room / (buffers * row), l->threads / (l->tokens * l->matrices)), 1);
}

/* Equal tiles, in whole rounds of the walkers if possible. */
static int tile_rows(const gpu_device *g, const stream_launch *l, const matrix *w, int share)
{
    int lanes = gpu_stream_lanes(l, w->cols), fit = rows_that_fit(g, l, w, 2);
    int liked = l->tile_bytes / MAX(l->matrices * staged_row_bytes(w), 1);
    int most = MAX(MIN(fit, liked) / lanes, 1), rounds = DIV_UP(share, lanes);
    return MIN(DIV_UP(rounds, DIV_UP(rounds, most)) * lanes, fit);
}

/* Lays out the launch's one or two matrices, of one shape, in local memory. */
void gpu_stream(const gpu_device *g, stream_launch *l, streamed_matrix *out, const matrix *w,
                stream_share share)
{
    bool at_once = share.at_most && share.rows <= rows_that_fit(g, l, w, 1) &&
                   share.rows * w->row_bytes <= 2 * l->tile_bytes;
    int rows = at_once ? share.rows : tile_rows(g, l, w, share.rows), buffers = at_once ? 1 : 2;
    int groups = w->cols / GROUP, span = MIN(groups, l->walkers), at = STAGE_START;
    for (int i = 0; i < l->matrices; i++) {
        bool same_book = i && w[i].type == w->type;
        codebook book = same_book ? (codebook){0} : g->books[w[i].type];
        out[i] = (streamed_matrix){
            .weights = w[i],
            .book = book,
            .book_at = same_book ? out->book_at : at,
            .rows_at = at + book_bytes(book),
            .buffer_bytes = TYPE_IS_FLOAT(w[i].type) ? 0 : STAGED_BYTES(rows * w[i].row_bytes),
            .tile_rows = rows,
            .groups = groups,
            .term_pitch = TERM_PITCH(w->cols),
            .span = span,
            .lanes = l->walkers / span,
            .per_span = DIV_UP(1 << 20, span),
            .rounds = DIV_UP(w->rows, l->walkers / span)};
        at = out[i].rows_at + buffers * out[i].buffer_bytes;
    }
    l->terms_at = MAX(l->terms_at, at);
    l->term_bytes = MAX(l->term_bytes, (2 + buffers * rows * l->matrices) * slot_bytes(l, w));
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

static int64_t cost_of(matrix w)
{
    return (int64_t)w.rows * (TYPE_IS_FLOAT(w.type) ? FLOAT_ROW_COST : 1);
}

static void project_few(gpu_device *g, const project_op *op)
{
    int tokens = op->rows == 1 ? 1 : 4, groups = 0;
    stream_launch l = gpu_stream_launch(g, STREAM_DENSE, op->products->weights.cols, tokens);
    project_args args = {.in = op->in, .rows = op->rows, .count = op->count};
    int64_t cost = 0;
    for (int i = 0; i < op->count; i++)
        cost += cost_of(op->products[i].weights);
    for (int i = 0; i < op->count; i++) {
        const product *p = &op->products[i];
        dense_product *part = &args.parts[i];
        bool floats = TYPE_IS_FLOAT(p->weights.type);
        int lanes = floats ? FLOAT_TILE_ROWS : gpu_stream_lanes(&l, p->weights.cols);
        int rounds = DIV_UP(p->weights.rows, lanes);
        int fair = (int)DIV_UP((l.groups - groups) * cost_of(p->weights), cost);
        *part = (dense_product){{.weights = p->weights, .lanes = lanes, .rounds = rounds},
                                p->bias,
                                p->out,
                                groups,
                                MIN(MAX(fair, 1), rounds)};
        stream_share share = {DIV_UP(rounds, part->n_groups) * lanes, op->rows <= tokens};
        if (!floats)
            gpu_stream(g, &l, &part->m, &p->weights, share);
        groups += part->n_groups;
        cost -= cost_of(p->weights);
        g->stage_bytes += matrix_bytes(p->weights);
    }
    args.terms_at = l.terms_at;
    gpu_launch_kernel(
        g, tokens == 1 ? KERNEL_project1 : KERNEL_project4, (grid){.x = groups}, l.threads,
        MAX(l.terms_at + l.term_bytes, (int)sizeof(float[PART_FLOATS(MAX_TEAMS)])), &args);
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
                (dense_product){{.weights = p->weights}, p->bias, p->out, float_tiles, tiles};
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
