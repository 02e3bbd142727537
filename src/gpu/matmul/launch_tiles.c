#include "gpu/matmul/launch_tiles.h"

static bool copies_are_async(const gpu_device *g)
{
    return g->facts.features & FEATURE_ASYNC_COPY;
}

/* The count, from 128 up, that leaves fewest idle when each keeps one group. */
static int busiest_threads(const gpu_device *g, const gpu_variant *v, int groups)
{
    int best = v->threads;
    double best_use = 0;
    for (int threads = 128; threads <= v->threads; threads += g->facts.lanes) {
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

smem_layout gpu_smem_layout(const gpu_device *g, const gpu_variant *v, int cols, int matrices)
{
    enum { AMPLE = 128 << 10 };
    bool async = copies_are_async(g);
    bool streams = !async || (v->kernel == KERNEL_gemv4 && g->facts.smem_bytes < AMPLE);
    int threads = busiest_threads(g, v, matrices * cols / QUANT_GROUP);
    return (smem_layout){.tokens = v->tile_tokens,
                         .matrices = matrices,
                         .threads = threads,
                         .streams = streams,
                         .resident = GEMV_THREADS(async, v->tile_tokens) / threads,
                         .smem_bytes = (int)sizeof(float[TABLE_FLOATS])};
}

static int partial_bytes(const smem_layout *l, const matrix *w)
{
    return l->tokens * PARTIAL_PITCH(w->cols) * (int)sizeof(float);
}

static int span_of(const smem_layout *l, const matrix *w)
{
    return MIN(w->cols / QUANT_GROUP, l->threads / l->matrices);
}

static int rows_at_once(const smem_layout *l, const matrix *w)
{
    return l->threads / l->matrices / span_of(l, w);
}

/* The matrices share a book if they can. */
static codebook own_book(const gpu_device *g, const matrix *w, int which)
{
    return which && w[which].type == w->type ? (codebook){0} : g->books[w[which].type];
}

/* In a tile, within a work-group's share of the processor. */
static int rows_that_fit(const gpu_device *g, const smem_layout *l, const matrix *w)
{
    enum { RESERVED = 1024 }; /* for each work-group, by NVIDIA's cards */
    int share = (g->facts.smem_bytes + RESERVED) / l->resident / LINE * LINE - RESERVED;
    int room = share - SMEM_START - partial_bytes(l, w) - l->other_bytes, each = 0;
    for (int i = 0; i < l->matrices; i++) {
        room -= book_bytes(own_book(g, w, i)) + SMEM_COPY_BYTES(LINE);
        each += partial_bytes(l, w) + (TYPE_IS_FLOAT(w[i].type) ? 0 : w[i].row_bytes);
    }
    return MIN(room / MAX(each, 1), l->threads / l->tokens);
}

/* A tile that is streamed pays for its barriers if a thread has a few rows in it: more, if the
 * work-group must also wait for it. Any other may be an eighth short. */
void gpu_fit_rows(const gpu_device *g, smem_layout *l, const matrix *w, int group_rows)
{
    int least = l->streams ? (copies_are_async(g) ? 5 : 3) * rows_at_once(l, w)
                           : group_rows - group_rows / 8;
    while (l->resident > 2 && rows_that_fit(g, l, w) < least)
        l->resident--;
}

void gpu_lay_out_rows(const gpu_device *g, smem_layout *l, smem_matrix *out, const matrix *w,
                      int group_rows)
{
    int span = span_of(l, w), at_once = rows_at_once(l, w), at = SMEM_START;
    group_rows = l->streams ? ROUND_UP(group_rows, at_once) : MAX(group_rows, at_once);
    int rows = MIN(group_rows, rows_that_fit(g, l, w));
    if (!copies_are_async(g) && !TYPE_IS_FLOAT(w->type))
        rows = MIN(rows, (l->threads / l->matrices * HELD_QUADS * 16 - 2 * LINE) / w->row_bytes);
    rows = MAX(rows < at_once ? rows : rows / at_once * at_once, 1);
    for (int i = 0; i < l->matrices; i++) {
        bool floats = TYPE_IS_FLOAT(w[i].type);
        codebook book = own_book(g, w, i);
        out[i] = (smem_matrix){.weights = w[i],
                               .book = book,
                               .book_at = i && !book.count ? out->book_at : at,
                               .rows_at = floats ? 0 : at + book_bytes(book),
                               .group_rows = l->streams ? group_rows : rows,
                               .tile_rows = rows,
                               .groups = w->cols / QUANT_GROUP,
                               .partial_pitch = PARTIAL_PITCH(w->cols),
                               .span = span,
                               .rows_at_once = at_once,
                               .per_span = DIV_UP(1 << 16, span)};
        at += book_bytes(book) + (floats ? 0 : SMEM_COPY_BYTES(rows * w[i].row_bytes));
    }
    out->partials_at = at;
    l->smem_bytes = MAX(l->smem_bytes, at + (1 + rows * l->matrices) * partial_bytes(l, w));
}
