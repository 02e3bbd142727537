/* measure.c - how fast a card reads its own memory and the host's. */
#include "base/system.h"
#include "gpu/internal.h"
#include "gpu/misc/args.h"

/* The best of a few tries. */
double gpu_read_rate(device *d, const uint8_t *memory, size_t bytes)
{
    enum { TRIES = 3, AT_ONCE = 4 };
    gpu_device *g = (gpu_device *)d;
    int groups =
        (int)MIN(MAX(bytes / (AT_ONCE * 16 * THREADS), 1), 16 * (size_t)g->facts.processors);
    size_t round = (size_t)groups * AT_ONCE * 16 * THREADS;
    read_args args = {.memory = memory,
                      .bytes = bytes < round ? bytes : bytes / round * round,
                      .sink = (uint32_t *)g->decode.peaks};
    double best = 0;
    for (int i = 0; i < TRIES; i++) {
        double start = clock_seconds();
        gpu_launch_kernel(g, KERNEL_read_all, (grid){.x = groups}, THREADS, 0, &args);
        g->runtime->wait(g->card, QUEUE_MAIN);
        double rate = (double)args.bytes / (clock_seconds() - start);
        best = MAX(best, rate);
    }
    return best;
}

bool gpu_test_rates(device *d, device_rates *rates, error *err)
{
    gpu_device *g = (gpu_device *)d;
    size_t vram_bytes = MIN(g->facts.processors * 8 * MIB, d->about.vram_budget / 4);
    size_t host_bytes = vram_bytes / 4;
    uint8_t *vram = d->ops->alloc(d, MEMORY_DEVICE, vram_bytes + OVERREAD, "a test", err);
    uint8_t *host = vram ? d->ops->alloc(d, MEMORY_PINNED, host_bytes, "a test", err) : NULL;
    if (host) {
        g->decode.peaks = (float *)(vram + vram_bytes);
        *rates = (device_rates){.memory = gpu_read_rate(d, vram, vram_bytes),
                                .pcie = gpu_read_rate(d, host, host_bytes)};
    }
    bool ok = host && gpu_finish(d, err);
    d->ops->release(d, vram);
    d->ops->release(d, host);
    return ok;
}
