/* matmul_float.h - weights of a float type times float inputs.
 *
 * A row and an input have FLOAT_LANES partial sums: PARTS vectors. FLOAT_ROWS rows meet up to
 * FLOAT_BATCH inputs in registers. A few inputs are bound by memory, and read each row from end to
 * end. Many are bound by multiplies, and go through a band of rows a span of columns at a time, so
 * that a batch's inputs stay in the first cache. */
#pragma once

enum { BAND_ROWS = 32, SPAN_COLS = 640, PREFETCH_BYTES = 8192 / FLOAT_ROWS };

typedef floats partial_sums[FLOAT_BATCH][FLOAT_ROWS][PARTS];

typedef struct {
    const uint8_t *weights; /* the first row of the band */
    size_t row_bytes;
    int rows, cols, span;
    float *y;
    size_t y_stride;
} band;

/* Some columns of a band. Prefetches run `vram` bytes ahead until column `turn`, and then `host`,
 * which is in the rows that come next. */
typedef struct {
    size_t from, to, turn, vram, host;
} span;

INLINE span span_at(const band *b, int from, size_t size)
{
    size_t cols = (size_t)MIN(b->span, b->cols - from), next_rows = FLOAT_ROWS * b->row_bytes;
    size_t within = PREFETCH_BYTES / size % cols, to = (size_t)from + cols;
    size_t vram = within * size + PREFETCH_BYTES / size / cols * next_rows;
    return (span){(size_t)from, to, to - within, vram, vram + next_rows - cols * size};
}

/* A span of FLOAT_ROWS rows. Spare rows repeat the last. */
INLINE void add_span(weight_type type, partial_sums sums, const band *b, int row, span s,
                     const void *const *inputs, int n)
{
    const size_t size = type == TYPE_F32 ? 4 : 2;
    const uint8_t *rows[FLOAT_ROWS];
    EACH(r, FLOAT_ROWS)
        rows[r] = b->weights + (size_t)MIN(row + r, b->rows - 1) * b->row_bytes;
    ROLLED
    for (size_t at = s.from; at < s.to; at += QUANT_GROUP) {
        size_t ahead = at * size + (at < s.turn ? s.vram : s.host);
        EACH(r, FLOAT_ROWS)
            prefetch(rows[r] + ahead, QUANT_GROUP * (int)size);
        EACH(v, QUANT_GROUP / LANES) {
            size_t col = at + (size_t)v * LANES;
            floats w[FLOAT_ROWS];
            EACH(r, FLOAT_ROWS)
                w[r] = load_weights(type, rows[r] + col * size);
            EACH(t, n) {
                floats x = in_register(load_floats((const float *)inputs[t] + col));
                EACH(r, FLOAT_ROWS)
                    sums[t][r][v % PARTS] = fused(w[r], x, sums[t][r][v % PARTS]);
            }
        }
    }
}

INLINE void copy_sums(partial_sums to, partial_sums from, int n)
{
    EACH(t, n)
        EACH(r, FLOAT_ROWS)
            EACH(part, PARTS)
                to[t][r][part] = from[t][r][part];
}

INLINE void store_totals(const band *b, int row, partial_sums sums, int n)
{
    __m128i wanted = _mm_cmpgt_epi32(_mm_set1_epi32(b->rows - row), _mm_setr_epi32(0, 1, 2, 3));
    EACH(t, n) {
        __m128 totals = add_lanes(sums[t]);
        float *y = b->y + (size_t)t * b->y_stride + row;
        if (row + FLOAT_ROWS <= b->rows)
            memcpy(y, &totals, FLOAT_ROWS * sizeof *y);
        else
            _mm_maskstore_ps(y, wanted, totals);
    }
}

INLINE void times_band(weight_type type, const band *b, const void *const *inputs, int n)
{
    partial_sums kept[BAND_ROWS / FLOAT_ROWS];
    for (int from = 0; from < b->cols; from += b->span) {
        span s = span_at(b, from, type == TYPE_F32 ? 4 : 2);
        for (int row = 0; row < b->rows; row += FLOAT_ROWS) {
            partial_sums sums = {0};
            if (from)
                copy_sums(sums, kept[row / FLOAT_ROWS], n);
            add_span(type, sums, b, row, s, inputs, n);
            if (s.to < (size_t)b->cols)
                copy_sums(kept[row / FLOAT_ROWS], sums, n);
            else
                store_totals(b, row, sums, n);
        }
    }
}

INLINE void times_floats(weight_type type, band b, const void *const *inputs, int n)
{
    for (int batch; n > 0; n -= batch) {
        batch = n >= FLOAT_BATCH ? FLOAT_BATCH : MIN(n, 4);
        if (batch == FLOAT_BATCH)
            times_band(type, &b, inputs, FLOAT_BATCH);
        EACH(less, MIN(FLOAT_BATCH - 1, 4))
            if (batch == less + 1)
                times_band(type, &b, inputs, less + 1);
        b.y += (size_t)batch * b.y_stride;
        inputs += batch;
    }
}

static void matmul_float(weight_type type, const uint8_t *weights, int rows, int cols,
                         const void *const *inputs, int n, float *y, size_t y_stride)
{
    band b = {.row_bytes = type_bytes(type, (size_t)cols), .cols = cols, .y_stride = y_stride};
    b.span = n > FLOAT_BATCH ? SPAN_COLS : cols;
    for (int row = 0; row < rows; row += BAND_ROWS) {
        b.weights = weights + (size_t)row * b.row_bytes;
        b.rows = MIN(rows - row, BAND_ROWS);
        b.y = y + row;
        if (type == TYPE_F32)
            times_floats(TYPE_F32, b, inputs, n);
        else if (type == TYPE_F16)
            times_floats(TYPE_F16, b, inputs, n);
        else
            times_floats(TYPE_BF16, b, inputs, n);
    }
}
