/* measure.c - this machine's limits, which split the misses and stand beside every figure. */
#include "base/system.h"
#include "gpu/internal.h"

/* Bytes a second, the best of a few tries. */
static double read_rate(gpu_device *g, const uint8_t *memory, size_t bytes)
{
    enum { TRIES = 3, AT_ONCE = 4 };
    int groups =
        (int)MIN(MAX(bytes / (AT_ONCE * 16 * THREADS), 1), 16 * (size_t)g->facts.processors);
    size_t round = (size_t)groups * AT_ONCE * 16 * THREADS;
    read_args args = {memory, bytes < round ? bytes : bytes / round * round,
                      (uint32_t *)g->decode.peaks};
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

/* Experts from all over RAM, so that no cache holds them. Each four are of one size, as a layer's
 * misses are. */
static double cpu_rate(gpu_device *g)
{
    expert_weights experts[MEASURED_EXPERTS];
    for (int i = 0; i < MEASURED_EXPERTS; i++) {
        int layer = i / 4 % g->model->shape.layers;
        const expert_set *set = &g->model->experts[layer];
        experts[i] = g->host.store ? store_sample(g->host.store, layer, i * 37)
                                   : expert_at(set, i * 37 % set->count);
    }
    return miss_server_measure(g->misses, experts);
}

/* A store must not be reading. */
void gpu_measure_misses(gpu_device *g)
{
    const host_experts *h = &g->host;
    const host_range *largest = h->ranges;
    for (const host_range *r = h->ranges; r < h->ranges + h->n_pinned; r++)
        largest = r->bytes > largest->bytes ? r : largest;
    if (h->n_pinned)
        g->rates.pcie = read_rate(g, largest->on_device, MIN(largest->bytes, 128 * MIB));
    if (g->misses)
        g->rates.cpu_experts = cpu_rate(g);
}

device_rates gpu_measure(device *d)
{
    gpu_device *g = (gpu_device *)d;
    if (g->experts.can_miss && g->rates.pcie + g->rates.cpu_experts == 0)
        gpu_measure_misses(g);
    if (g->host.store && g->rates.disk == 0)
        g->rates.disk = store_measure(g->host.store);
    if (g->rates.memory == 0)
        g->rates.memory = read_rate(g, g->experts.block, MIN(g->experts.block_bytes, 4 * GIB));
    return g->rates;
}

bool gpu_test_rates(device *d, device_rates *rates, error *err)
{
    gpu_device *g = (gpu_device *)d;
    size_t vram_bytes = MIN(g->facts.processors * 8 * MIB, d->about.vram_budget / 4);
    size_t host_bytes = vram_bytes / 4;
    uint8_t *vram = gpu_alloc(d, MEMORY_DEVICE, vram_bytes + OVERREAD, "a test", err);
    uint8_t *host = vram ? gpu_alloc(d, MEMORY_PINNED, host_bytes, "a test", err) : NULL;
    if (!host)
        return false;
    g->decode.peaks = (float *)(vram + vram_bytes);
    *rates = (device_rates){.memory = read_rate(g, vram, vram_bytes),
                            .pcie = read_rate(g, host, host_bytes)};
    return gpu_finish(d, err);
}
