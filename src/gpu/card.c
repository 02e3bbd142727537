/* card.c - opening a GPU, and its memory. */
#include <stdio.h>

#include "base/machine.h"
#include "base/system.h"
#include "gpu/find.h"
#include "gpu/internal.h"

/* What the driver holds for us cannot be told from what other programs hold, but is never more. */
static const size_t MOST_DRIVER_BYTES = 768 * MIB;
static const size_t RESERVE = 512 * MIB, RESERVE_WITH_SCREEN = 1536 * MIB;
static const size_t ALLOCATION_STEP = 2 * MIB, HUGE_PAGE = 2 * MIB;

void *gpu_alloc(device *d, memory_kind kind, size_t bytes, const char *what, error *err)
{
    gpu_device *g = (gpu_device *)d;
    bool shared = kind == MEMORY_PINNED;
    bool fits =
        shared || bytes <= d->about.vram_budget - MIN(d->about.vram_held, d->about.vram_budget);
    void *memory = fits && g->n_held < MAX_BLOCKS_HELD
                       ? g->runtime->alloc(g->card, MAX(bytes, 1), shared)
                       : NULL;
    if (!memory) {
        error_write(err, "cannot have %zu MiB of %s for %s, with %zu of %zu MiB of VRAM held",
                    DIV_UP(bytes, MIB), shared ? "pinned RAM" : "VRAM", what,
                    d->about.vram_held / MIB, d->about.vram_budget / MIB);
        return NULL;
    }
    g->held[g->n_held].memory = memory;
    g->held[g->n_held++].shared = shared;
    d->about.vram_held += shared                    ? 0
                          : bytes < ALLOCATION_STEP ? bytes
                                                    : ROUND_UP(bytes, ALLOCATION_STEP);
    return memory;
}

static void touch_piece(void *context, int index, int worker)
{
    (void)worker;
    const host_range *range = context;
    size_t at = (size_t)index * HUGE_PAGE;
    mapping_hint(range->pages + at, MIN(range->bytes - at, HUGE_PAGE), ACCESS_WRITE);
}

void gpu_touch_pages(gpu_device *g, host_range range)
{
    pool_run(g->workers, (int)DIV_UP(range.bytes, HUGE_PAGE), touch_piece, &range);
}

static void close_card(gpu_device *g)
{
    g->runtime->wait(g->card, QUEUE_MAIN);
    g->runtime->wait(g->card, QUEUE_SIDE);
    miss_server_free(g->misses);
    gpu_drop_graphs(g);
    host_experts_release(g);
    host_pages_free(g);
    while (g->n_held--)
        g->runtime->release(g->card, g->held[g->n_held].memory, g->held[g->n_held].shared);
    g->runtime->close(g->card, g->base.resets);
}

static void gpu_free(device *d)
{
    gpu_device *g = (gpu_device *)d;
    if (g->card)
        close_card(g);
    arena memory = g->memory;
    arena_free(&memory);
}

static void gpu_copy(device *d, void *to, const void *from, size_t bytes)
{
    gpu_device *g = (gpu_device *)d;
    g->runtime->copy(g->card, QUEUE_MAIN, to, from, bytes);
    g->runtime->wait(g->card, QUEUE_MAIN);
}

static void lay_out_kept(gpu_device *g, bump *c)
{
    int experts = model_most_experts(g->model);
    g->decode =
        gpu_lay_out_scratch(g, c, (batch_size){g->limits.decode_tokens, g->limits.context}, false);
    g->kv_fetched = BUMP_NEW(c, int64_t, 1);
    g->routing = BUMP_NEW(c, routing_state, 1);
    g->experts.table = BUMP_NEW(c, const uint8_t *, experts *model_blocks(g->model));
    g->experts.demand = BUMP_NEW(c, uint32_t, experts * model_blocks(g->model));
}

/* The driver holds 3.9 KB of VRAM for each kernel of a graph, and a layer has about 14. */
static size_t graph_bytes(const gpu_device *g)
{
    return g->base.about.graphs ? (size_t)g->limits.graph_layers * (56 << 10) : 0;
}

static device_needs gpu_needs(device *d, const model *m, device_limits limits)
{
    gpu_device *g = (gpu_device *)d;
    bump kept = {0}, lent = {0};
    g->model = m;
    g->limits = limits;
    g->experts.can_miss = m->shape.experts_used; /* until load_experts knows better */
    lay_out_kept(g, &kept);
    gpu_lay_out_scratch(g, &lent, (batch_size){limits.tokens, limits.context}, true);
    return (device_needs){kept.used + graph_bytes(g), lent.used};
}

static bool gpu_prepare(device *d, const model *m, device_limits limits, error *err)
{
    gpu_device *g = (gpu_device *)d;
    device_needs needs = gpu_needs(d, m, limits);
    bump c = {.block = gpu_alloc(d, MEMORY_DEVICE, needs.kept - graph_bytes(g), "buffers", err)};
    d->about.vram_held += graph_bytes(g);
    if (!c.block)
        return false;
    lay_out_kept(g, &c);
    return gpu_load_codebooks(g, err) && gpu_runs_prepare(g, err) && host_pages_prepare(g, err);
}

static device_counters gpu_counters(device *d)
{
    gpu_device *g = (gpu_device *)d;
    routing_state routed;
    size_t free_bytes, total;
    gpu_copy(d, &routed, g->routing, sizeof routed);
    g->runtime->memory(g->card, &free_bytes, &total);
    device_counters c = g->counters;
    gpu_copy(d, &c.kv_pages_fetched, g->kv_fetched, sizeof c.kv_pages_fetched);
    c.experts_hit = routed.hit;
    c.experts_copied = routed.copied;
    c.experts_cpu = routed.on_cpu;
    c.experts_skipped = routed.skipped;
    c.miss_seconds = 1e-9 * (double)routed.miss_ns;
    c.bytes_hit = routed.bytes_hit;
    c.bytes_missed = routed.bytes_missed;
    c.vram_in_use = total - free_bytes;
    if (g->host.store)
        store_count(g->host.store, &c);
    return c;
}

static const device_ops ops = {
    .free = gpu_free,
    .alloc = gpu_alloc,
    .copy = gpu_copy,
    .needs = gpu_needs,
    .prepare = gpu_prepare,
    .load_experts = gpu_load_experts,
    .lend = gpu_lend,
    .size_kv = gpu_size_kv,
    .take_host_page = gpu_take_host_page,
    .drop_host_page = gpu_drop_host_page,
    .run = gpu_run,
    .finish = gpu_finish,
    .profile_scope = gpu_profile_scope,
    .gather = gpu_gather,
    .norm = gpu_norm,
    .activate = gpu_activate,
    .matmul = gpu_matmul,
    .hc_activate = gpu_hc_activate,
    .hc_blend = gpu_hc_blend,
    .hc_mix = gpu_hc_mix,
    .ngram = gpu_ngram,
    .delta = gpu_delta,
    .attend = gpu_attend,
    .experts = gpu_experts,
    .top_k = gpu_top_k,
    .counters = gpu_counters,
    .measure = gpu_measure,
    .expert_map = gpu_expert_map,
    .demand = gpu_demand,
    .fill = gpu_fill,
    .save_profile = gpu_save_profile,
};

static gpu_device *unopened_device(error *err)
{
    arena memory = {0};
    gpu_device *g = ARENA_NEW(&memory, gpu_device, 1, err);
    if (!g)
        return NULL;
    g->memory = memory;
    g->base = (device){
        .ops = &ops, .about.graphs = true, .about.host_experts = true, .about.has_vram = true};
    return g;
}

size_t gpu_spare_vram(const gpu_device *g)
{
    size_t free_bytes, total;
    g->runtime->memory(g->card, &free_bytes, &total);
    return free_bytes - MIN(g->reserve, free_bytes);
}

static void set_budget(gpu_device *g, size_t budget, size_t reserve)
{
    size_t free_bytes, total;
    g->runtime->memory(g->card, &free_bytes, &total);
    size_t driver = MIN(total - free_bytes, MOST_DRIVER_BYTES + g->facts.launch_bytes);
    g->base.about.drives_screen = g->facts.has_watchdog || card_drives_screen(g->facts.pci_address);
    g->reserve = reserve != RESERVE_AUTO       ? reserve
                 : g->base.about.drives_screen ? RESERVE_WITH_SCREEN
                                               : RESERVE;
    g->base.about.vram_budget = MIN(budget ? budget : SIZE_MAX, driver + gpu_spare_vram(g));
    g->base.about.vram_held =
        driver + MIN(driver, MOST_DRIVER_BYTES) / 4; /* its share grows in use */
}

static bool open_card(gpu_device *g, const found_card *card, error *err)
{
    char why[256];
    device *d = &g->base;
    g->runtime = card->runtime;
    g->card = g->runtime->open(card->index, &g->facts, why, sizeof why);
    if (!g->card)
        return error_set(err, "device %s, %s: %s", card->id, card->about.name, why);
    d->about.integrated = card->about.integrated;
    snprintf(d->about.name, sizeof d->about.name, "%s", g->facts.name);
    snprintf(d->about.architecture, sizeof d->about.architecture, "%s", g->facts.architecture);
    snprintf(d->about.driver, sizeof d->about.driver, "%s", g->facts.driver);
    return true;
}

device *gpu_device_new(const char *wanted, pool *workers, size_t budget, size_t reserve, error *err)
{
    found_card cards[MAX_CARDS];
    int count = cards_find(wanted, cards, err);
    gpu_device *g = count ? unopened_device(err) : NULL;
    if (!g)
        return NULL;
    g->workers = workers;
    for (int i = 0; i < count; i++) {
        error later, *why = i ? &later : err; /* the best card's trouble is the one to report */
        if (open_card(g, &cards[i], why)) {
            set_budget(g, budget, reserve);
            return &g->base;
        }
        device_notice(&g->base, "%.300s; it is not used", why->text);
    }
    gpu_free(&g->base);
    return NULL;
}

device *gpu_device_supposed(size_t budget, error *err)
{
    gpu_device *g = unopened_device(err);
    if (!g)
        return NULL;
    device *d = &g->base;
    g->facts = (gpu_facts){.lanes = 32, .has_mma = true};
    d->about.vram_budget = budget;
    d->about.vram_held = MOST_DRIVER_BYTES;
    snprintf(d->about.name, sizeof d->about.name,
             "a supposed card, since none here has that budget");
    snprintf(d->about.architecture, sizeof d->about.architecture, "sm_86");
    return d;
}
