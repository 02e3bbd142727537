/* row_tiles.h - a work-group's rows on their way through shared memory, a tile at a time.
 *
 * With asynchronous copies, most kernels take one tile and end. The card then balances the load,
 * and one work-group's waits hide behind the others' work. But the partials of four tokens leave a
 * gaming card room for only small tiles, so the dense kernel streams several and keeps its inputs.
 * Without such copies all kernels stream, and hold the next tile in registers meanwhile. A second
 * stage in shared memory would halve the tiles, and is slower.
 *
 * The calls are smem_load_open, open_tiles, and for each tile await_tile, a barrier, its reads, a
 * barrier and next_tile. One that streams on every card calls leave_tile after that barrier. */
#pragma once
#include "gpu/lib/smem.h"
#include "gpu/matmul/args.h"

#define GEMV_KERNEL(name, args_type, tokens) \
    KERNEL(name, args_type, GEMV_THREADS(COPIES_ARE_ASYNC, tokens) / 2, 2)

typedef struct {
    word_quad quads[COPIES_ARE_ASYNC ? 1 : HELD_QUADS];
} held_tile;

/* The same rows of one or two matrices of one shape. */
typedef struct {
    const smem_matrix *m;
    const uint8_t *weights[2];
    int matrices, tile_tokens; /* these and `streams` are constants */
    bool streams;
    int first, rows;
    int end;         /* of the work-group's rows */
    held_tile *held; /* apart, or the compiler would keep all this in memory */
} row_tile;

FN row_tile tile_of(const smem_matrix *m, int matrices, int tile_tokens, int index, held_tile *held)
{
    int first = index * m->group_rows, end = MIN(first + m->group_rows, m->weights.rows);
    row_tile tile = {.m = m,
                     .weights = {NULL, NULL},
                     .matrices = matrices,
                     .tile_tokens = tile_tokens,
                     .streams = !COPIES_ARE_ASYNC,
                     .first = first,
                     .rows = MIN(m->tile_rows, end - first),
                     .end = end,
                     .held = held};
    return tile;
}

FN const uint8_t *row_address(const row_tile *tile, int which, int row)
{
    return (which ? tile->weights[1] : tile->weights[0]) +
           (size_t)(tile->first + row) * tile->m[which].weights.row_bytes;
}

/* The offset of the tile's first byte in shared memory. */
FN int tile_start(const row_tile *tile, int which)
{
    return smem_at(tile->m[which].rows_at, row_address(tile, which, 0));
}

FN int rows_of_next(const row_tile *tile)
{
    return tile->streams ? MIN(tile->rows, tile->end - tile->first - tile->rows) : 0;
}

/* This tile's, or the next one's. */
FN weight_run run_of_tile(const row_tile *tile, int which, bool next)
{
    const smem_matrix *m = &tile->m[which];
    return run_of(m->rows_at, row_address(tile, which, next ? tile->rows : 0),
                  (next ? rows_of_next(tile) : tile->rows) * m->weights.row_bytes);
}

FN void fetch_books(const row_tile *tile)
{
    UNROLL
    for (int which = 0; which < tile->matrices; which++) {
        const smem_matrix *m = &tile->m[which];
        if (m->book.count)
            smem_load(m->book_at, m->book.words, m->book.count * 4, false);
    }
    smem_load_close();
}

#if COPIES_ARE_ASYNC
FN void open_tiles(const row_tile *tile)
{
    UNROLL
    for (int which = 0; which < tile->matrices; which++)
        if (tile->m[which].rows_at)
            smem_load_weights(run_of_tile(tile, which, false));
    fetch_books(tile);
}

FN void await_tile(const row_tile *tile)
{
    smem_load_await_own();
    if (tile->streams)
        copies_await(0);
}

FN void leave_tile(const row_tile *tile)
{
    if (!rows_of_next(tile))
        return;
    UNROLL
    for (int which = 0; which < tile->matrices; which++) {
        weight_run run = run_of_tile(tile, which, true);
        copy_by_threads(run.to, run.from, tile->m[which].rows_at ? run.bytes : 0, true);
    }
    copies_commit();
}

#else
/* Of two matrices, half the threads copy each. */
FN int copy_step(const row_tile *tile)
{
    return thread_count() / tile->matrices * 16;
}

/* From the thread's first quad on. There may be no bytes. */
FN weight_run own_run(const row_tile *tile, bool next)
{
    int mine = (int)thread_id_anew() * 16, which = tile->matrices > 1 && mine >= copy_step(tile);
    weight_run run = run_of_tile(tile, which, next);
    mine -= which * copy_step(tile);
    run.from += mine;
    run.to += mine;
    run.bytes = tile->m[which].rows_at && (!next || rows_of_next(tile)) ? run.bytes - mine : 0;
    return run;
}

FN void hold_tile(const row_tile *tile, bool next)
{
    weight_run run = own_run(tile, next);
    UNROLL
    for (int i = 0; i < HELD_QUADS; i++)
        if (i * copy_step(tile) < run.bytes)
            tile->held->quads[i] = stream_to_registers(run.from + i * copy_step(tile));
}

FN void open_tiles(const row_tile *tile)
{
    hold_tile(tile, false);
    fetch_books(tile);
}

FN void await_tile(const row_tile *tile)
{
    weight_run run = own_run(tile, false);
    int step = copy_step(tile);
    UNROLL
    for (int i = 0; i < HELD_QUADS; i++)
        if (i * step < run.bytes)
            *(word_quad *)(smem() + run.to + i * step) = quad_to_registers(&tile->held->quads[i]);
    ROLLED
    for (int at = HELD_QUADS * step; at < run.bytes; at += step) /* only of very long rows */
        *(word_quad *)(smem() + run.to + at) = stream_to_registers(run.from + at);
    hold_tile(tile, true);
}

#define leave_tile(tile) ((void)0)
#endif

/* False after the last. */
FN bool next_tile(row_tile *tile)
{
    int rows = rows_of_next(tile);
    tile->first += tile->rows;
    tile->rows = rows;
    return rows > 0;
}
