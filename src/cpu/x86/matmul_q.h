/* matmul_q.h - weights of a block type times prepared inputs.
 *
 * A tile's bytes are transposed a step at a time while they are still packed, which costs far less
 * than adding across lanes for each group and input. Then:
 *
 *   a few inputs  are bound by memory. Each group is unpacked and used in registers.
 *   more inputs   are bound by multiplies. A step of two tiles is unpacked once, into the first
 *                 cache, and the inputs pass over it BLOCK_BATCH at a time.
 *
 * A tile reads LANES rows at once, which hardware prefetchers follow badly. So the work on each
 * tile also prefetches the next one, in the order of its addresses: half while transposing and half
 * while unpacking, so that memory is never left idle. */
#pragma once

enum {
    FEW_INPUTS = 4,
    MOST_INPUTS = 128,       /* that share one unpacking */
    INPUT_BYTES = 384 << 10, /* of those together, to stay in the second cache */
    MOST_STEP_BYTES = 288,   /* of a row: Q8_0's, rounded up to whole pieces */
    PREFETCH_LEAD = 4096,    /* bytes beyond the next tile */
};

typedef struct {
    const uint8_t *weights, *end;
    size_t row_bytes;
    int rows, groups;
    prefetcher ahead;
} weight_rows;

typedef void unpacker(words *b, int g, tile_group *w);

/* The constants of a type. */
typedef struct {
    unpacker *unpack;
    layout layout;
    int block_groups, step_bytes;
} block_type;

/* Transposes `bytes` of each row of a tile, from byte `at` on, after `lead` bytes of anything. It
 * reads in pieces of 32, and the last may be 16. */
static __attribute__((noinline)) void load_step(words *b, weight_rows *m, int row, int at,
                                                int bytes, int lead)
{
    const uint8_t *from = m->weights + (size_t)row * m->row_bytes + at;
    size_t stride = m->row_bytes;
    uint8_t copy[LANES][MOST_STEP_BYTES];
    if (from - m->weights < lead ||
        (size_t)(m->end - from) < (LANES - 1) * stride + (size_t)ROUND_UP(lead + bytes, 16)) {
        /* An end of the matrix is within reach. Spare lanes repeat its last row. */
        for (int r = 0; r < LANES; r++)
            memcpy(copy[r] + lead, from + (size_t)MIN(r, m->rows - 1 - row) * stride,
                   (size_t)bytes);
        from = copy[0] + lead;
        stride = sizeof copy[0];
    }
    from -= lead;
    bytes += lead;
    prefetcher ahead = m->ahead;
    ROLLED
    for (; bytes > 16; bytes -= 32, from += 32, b += 8) {
        prefetch_next(&ahead, 32 * LANES / 2, MIN(bytes, 32) * LANES / 2);
        transpose_32(b, from, stride);
    }
    if (bytes > 0) {
        prefetch_next(&ahead, 16 * LANES / 2, bytes * LANES / 2);
        transpose_16(b, from, stride);
    }
    m->ahead = ahead;
}

/* Loads the step of the tile at `row` that starts with group `first`. */
INLINE void load_groups(block_type type, words *b, weight_rows *m, int row, int first)
{
    int at = first / STEP_GROUPS * type.step_bytes;
    load_step(b, m, row, at, MIN(type.step_bytes, (int)m->row_bytes - at), type.layout.lead);
}

/* Whether a step that has `groups` left lacks group g. Rows end with a block, so few are asked. */
INLINE bool is_past(block_type type, int g, int groups)
{
    return g >= type.block_groups && g / type.block_groups * type.block_groups >= groups;
}

INLINE void prefetch_group(block_type type, weight_rows *m)
{
    int bytes = type.step_bytes * LANES / STEP_GROUPS / 2;
    prefetch_next(&m->ahead, bytes, bytes);
}

INLINE void unpack_group(block_type type, words *b, int g, tile_group *w)
{
    tile_group coded;
    type.unpack(b, g, type.layout.book.family ? &coded : w);
    if (type.layout.book.family)
        look_up(type.layout, w, &coded);
}

/* A look-up by single loads is too long to unroll, and hides no waits. So all that it needs is
 * made first, for the whole step. */
INLINE void list_step(block_type type, words *b, tile_group coded[STEP_GROUPS])
{
    EACH(g, STEP_GROUPS) {
        type.unpack(b, g, &coded[g]);
        EACH(i, has_entries_of_four(type.layout.book) ? 2 : 1)
            list_indices(type.layout.book, &coded[g].at[i]);
    }
}

/* Adds a group dot to y[input][tile], for `tiles` groups at `w` and n inputs. */
INLINE void add_terms(layout form, floats y[][2], const tile_group *w, int tiles,
                      const input_group *const *x, int g, int n)
{
    floats sums[BLOCK_BATCH][2];
    EACH(h, form.halves ? 2 : 1) {
        ints dots[BLOCK_BATCH][2];
        dot_quads(form, dots, w, tiles, x, g, n, h);
        EACH(t, n)
            EACH(i, tiles) {
                floats dot = to_floats(dots[t][i]); /* all of this is exact */
                sums[t][i] = !form.halves ? dot
                             : h          ? fused(dot, w[i].sub[1], sums[t][i])
                                          : dot * w[i].sub[0];
            }
    }
    EACH(t, n)
        EACH(i, tiles) {
            floats group_dot = w[i].scale * sums[t][i];
            if (form.has_min)
                group_dot = fused(w[i].min_scale, splat(x[t][g].sum), group_dot);
            if (form.two_mins)
                group_dot = fused(w[i].min_scale,
                                  to_floats(dot_pairs(w[i].mins, (words){0} + x[t][g].half_sums)),
                                  group_dot);
            y[t][i] = fused(group_dot, splat(x[t][g].scale), y[t][i]);
        }
}

INLINE void store_rows(float *y, const floats *sums, int rows)
{
    if (rows >= LANES)
        store_floats(y, *sums);
    else
        memcpy(y, sums, (size_t)rows * sizeof *y);
}

/* For each input but the first, whose sum stays in a register. */
INLINE void add_others(layout form, floats sums[][2], const tile_group *w,
                       const void *const *inputs, int first, int g, int n)
{
    ROLLED
    for (int t = 1; t < n; t++) {
        const input_group *x = (const input_group *)inputs[t] + first;
        add_terms(form, sums + t, w, 1, &x, g, 1);
    }
}

INLINE void times_few(block_type type, weight_rows *m, const void *const *inputs, int n, float *y,
                      size_t y_stride)
{
    for (int row = 0; row < m->rows; row += LANES) {
        floats sum[1][2] = {0}, sums[FEW_INPUTS][2];
        for (int t = 1; t < n; t++)
            sums[t][0] = (floats){0};
        for (int first = 0; first < m->groups; first += STEP_GROUPS) {
            words b[MOST_STEP_BYTES / 4];
            const input_group *x = (const input_group *)inputs[0] + first;
            int groups = m->groups - first;
            tile_group w, coded[STEP_GROUPS];
            load_groups(type, b, m, row, first);
            if (is_listed(type.layout.book)) {
                list_step(type, b, coded);
                ROLLED
                for (int g = 0; g < STEP_GROUPS; g++) {
                    prefetch_group(type, m);
                    look_up(type.layout, &w, &coded[g]);
                    add_terms(type.layout, sum, &w, 1, &x, g, 1);
                    add_others(type.layout, sums, &w, inputs, first, g, n);
                }
                continue;
            }
            EACH(g, STEP_GROUPS) {
                if (is_past(type, g, groups))
                    continue;
                prefetch_group(type, m);
                unpack_group(type, b, g, &w);
                add_terms(type.layout, sum, &w, 1, &x, g, 1);
                add_others(type.layout, sums, &w, inputs, first, g, n);
            }
        }
        sums[0][0] = sum[0][0];
        for (int t = 0; t < n; t++)
            store_rows(y + (size_t)t * y_stride + row, sums[t], m->rows - row);
    }
}

/* A step of up to two tiles, unpacked. */
typedef struct {
    tile_group w[STEP_GROUPS][2];
    int first, groups;
} panel;

INLINE void fill_panel(block_type type, panel *p, int tile, weight_rows *m, int row)
{
    words b[MOST_STEP_BYTES / 4];
    load_groups(type, b, m, row, p->first);
    if (is_listed(type.layout.book)) {
        tile_group coded[STEP_GROUPS];
        list_step(type, b, coded);
        ROLLED
        for (int g = 0; g < STEP_GROUPS; g++) {
            prefetch_group(type, m);
            look_up(type.layout, &p->w[g][tile], &coded[g]);
        }
        return;
    }
    EACH(g, STEP_GROUPS) {
        if (is_past(type, g, p->groups))
            continue;
        prefetch_group(type, m);
        unpack_group(type, b, g, &p->w[g][tile]);
    }
}

/* A last batch that is not full repeats the last input. */
INLINE void pass_inputs(layout form, floats sums[][2], const panel *p, int tiles,
                        const void *const *inputs, int n)
{
    for (int done = 0; done < n; done += BLOCK_BATCH, sums += BLOCK_BATCH) {
        const input_group *x[BLOCK_BATCH];
        floats y[BLOCK_BATCH][2];
        EACH(t, BLOCK_BATCH) {
            x[t] = (const input_group *)inputs[MIN(done + t, n - 1)] + p->first;
            EACH(i, tiles)
                y[t][i] = p->first ? sums[t][i] : (floats){0};
        }
        ROLLED
        for (int g = 0; g < p->groups; g++)
            add_terms(form, y, p->w[g], tiles, x, g, BLOCK_BATCH);
        EACH(t, BLOCK_BATCH)
            EACH(i, tiles)
                sums[t][i] = y[t][i];
    }
}

INLINE void times_many(block_type type, weight_rows *m, const void *const *inputs, int n, float *y,
                       size_t y_stride)
{
    for (int row = 0; row < m->rows; row += 2 * LANES) {
        int tiles = m->rows - row > LANES ? 2 : 1;
        floats sums[MOST_INPUTS][2];
        panel p;
        for (p.first = 0; p.first < m->groups; p.first += STEP_GROUPS) {
            p.groups = MIN(m->groups - p.first, STEP_GROUPS);
            ROLLED
            for (int i = 0; i < tiles; i++)
                fill_panel(type, &p, i, m, row + i * LANES);
            if (tiles == 2)
                pass_inputs(type.layout, sums, &p, 2, inputs, n);
            else
                pass_inputs(type.layout, sums, &p, 1, inputs, n);
        }
        for (int t = 0; t < n; t++)
            for (int i = 0, at = row; i < tiles; i++, at += LANES)
                store_rows(y + (size_t)t * y_stride + at, &sums[t][i], m->rows - at);
    }
}

#define BLOCK_KERNEL(name, id, block_weights, block_bytes)                                     \
    static void times_##name(weight_rows *m, const void *const *inputs, int n, float *y,       \
                             size_t y_stride)                                                  \
    {                                                                                          \
        const block_type type = {unpack_##name, LAYOUT_##name, (block_weights) / QUANT_GROUP,  \
                                 STEP_GROUPS * QUANT_GROUP / (block_weights) * (block_bytes)}; \
        if (n == 1 && is_listed(type.layout.book)) /* no quad need be kept for another */      \
            times_few(type, m, inputs, 1, y, y_stride);                                        \
        else if (n <= FEW_INPUTS)                                                              \
            times_few(type, m, inputs, n, y, y_stride);                                        \
        else                                                                                   \
            times_many(type, m, inputs, n, y, y_stride);                                       \
    }
BLOCK_TYPES(BLOCK_KERNEL)

#define BLOCK_ROW(name, id, block_weights, block_bytes) \
    [TYPE_##name] = {times_##name, LAYOUT_##name},
static const struct {
    void (*times)(weight_rows *m, const void *const *inputs, int n, float *y, size_t y_stride);
    layout layout;
} block_kernels[] = {BLOCK_TYPES(BLOCK_ROW)};

static void matmul_q(weight_type type, const uint8_t *weights, int rows, int cols,
                     const void *const *inputs, int n, float *y, size_t y_stride,
                     const uint8_t *then)
{
    weight_rows m = {weights, .row_bytes = type_bytes(type, (size_t)cols), .rows = rows,
                     .groups = cols / QUANT_GROUP};
    m.end = weights + (size_t)rows * m.row_bytes;
    int most = MIN(MAX(INPUT_BYTES / (m.groups * (int)sizeof(input_group)), 32), MOST_INPUTS);
    int share = n <= most ? n : ROUND_UP(DIV_UP(n, DIV_UP(n, most)), BLOCK_BATCH);
    size_t lead = (n <= FEW_INPUTS ? LANES : 2 * LANES) * m.row_bytes + PREFETCH_LEAD;
    for (int t = 0; t < n; t += share) {
        m.ahead = prefetch_start(weights, m.end, t + share < n ? weights : then, lead);
        block_kernels[type].times(&m, inputs + t, MIN(n - t, share), y + (size_t)t * y_stride,
                                  y_stride);
    }
}
