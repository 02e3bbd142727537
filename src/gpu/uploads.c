/* uploads.c - copies of experts to VRAM.
 *
 * The card fetches pinned RAM by itself. The workers move other RAM into a small pinned ring, while
 * the card fetches what came before. A driver would do the same, on one thread and with the caller
 * held up. */
#include <string.h>

#include "gpu/internal.h"

enum { PIECE_BYTES = 1 << 20, BACKLOG = 4096, PIECES_A_WORKER = 4 };

/* When two thirds of the experts are pinned, it holds the rest of a layer. */
static const size_t RING_BYTES = 256 * MIB;

void uploads_prepare(gpu_device *g)
{
    upload_queue *u = &g->uploads;
    error unused;
    u->ring_bytes = MIN(RING_BYTES, staging_bytes(g->model));
    u->backlog = ARENA_NEW(&g->memory, upload_piece, BACKLOG, &unused);
    if (u->backlog)
        u->ring = gpu_alloc(&g->base, MEMORY_PINNED, u->ring_bytes, "the ring", &unused);
}

void upload(gpu_device *g, uint8_t *to, const uint8_t *from, size_t bytes)
{
    upload_queue *u = &g->uploads;
    if (!u->ring || host_experts_address(g, from)) {
        g->runtime->copy(g->card, QUEUE_SIDE, to, from, bytes);
        return;
    }
    for (size_t at = 0; at < bytes; at += PIECE_BYTES) {
        if (u->end == BACKLOG)
            uploads_start(g, SIZE_MAX);
        u->backlog[u->end++] =
            (upload_piece){.to = to + at, .from = from + at, .bytes = MIN(bytes - at, PIECE_BYTES)};
    }
}

static void fill_piece(void *context, int index, int worker)
{
    (void)worker;
    const upload_queue *u = context;
    const upload_piece *piece = &u->backlog[u->first + index];
    memcpy(u->ring + piece->ring_at, piece->from, piece->bytes);
}

/* Gives the next few pieces their places in the ring, and returns their count. */
static int place_pieces(gpu_device *g)
{
    upload_queue *u = &g->uploads;
    upload_piece *pieces = u->backlog + u->first;
    if (pieces->bytes > u->ring_bytes - u->ring_used) {
        g->runtime->wait(g->card, QUEUE_SIDE);
        u->ring_used = 0;
    }
    int count = 0, most = MIN(u->end - u->first, PIECES_A_WORKER * pool_workers(g->workers));
    for (; count < most && pieces[count].bytes <= u->ring_bytes - u->ring_used; count++) {
        pieces[count].ring_at = u->ring_used;
        u->ring_used += pieces[count].bytes;
    }
    return count;
}

void uploads_start(gpu_device *g, size_t most_bytes)
{
    upload_queue *u = &g->uploads;
    for (size_t started = 0; u->first < u->end && started < most_bytes;) {
        int count = place_pieces(g);
        if (gpu_is_in_graph(g)) /* the workers are the miss server's */
            for (int i = 0; i < count; i++)
                fill_piece(u, i, 0);
        else
            pool_run(g->workers, count, fill_piece, u);
        while (count--) {
            const upload_piece *piece = &u->backlog[u->first++];
            g->runtime->copy(g->card, QUEUE_SIDE, piece->to, u->ring + piece->ring_at,
                             piece->bytes);
            started += piece->bytes;
        }
    }
    if (u->first == u->end)
        u->first = u->end = 0;
}

void uploads_finish(gpu_device *g)
{
    uploads_start(g, SIZE_MAX);
    g->runtime->wait(g->card, QUEUE_SIDE);
    g->uploads.ring_used = 0;
}
