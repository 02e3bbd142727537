/* card.c - opening a GPU; its memory and its queues. */
#include <stdio.h>
#include <string.h>

#include "base/system.h"
#include "gpu/find.h"
#include "gpu/internal.h"
#include "gpu/matmul/launch.h"

/* What the driver holds for us cannot be told from what other programs hold, but is never more. */
static const size_t MOST_DRIVER_BYTES = 768 * MIB;
static const size_t RESERVE = 512 * MIB, RESERVE_WITH_SCREEN = 1536 * MIB;
static const size_t ALLOCATION_STEP = 2 * MIB;

/* ---- Memory */

static size_t vram_taken_by(held_block block)
{
    if (block.kind != MEMORY_DEVICE)
        return 0;
    return block.bytes < ALLOCATION_STEP ? block.bytes : ROUND_UP(block.bytes, ALLOCATION_STEP);
}

/* On Windows a pin that the driver refuses can spoil every later allocation, so none is tried near
 * the system's budget. The driver needs a part of that, and `pin` leaves a part to `alloc`. */
static bool may_pin(const gpu_device *g, held_block block)
{
    size_t margin = MIN(4 * GIB, g->allowed.pinned / 2) / (block.kind == MEMORY_LENT ? 1 : 2);
    size_t limit = (g->allowed.pinned - margin) / (size_t)(1 + g->base.siblings);
    return block.bytes <= limit - MIN(g->pinned, limit);
}

static void *gpu_alloc(device *d, memory_kind kind, size_t bytes, const char *what, error *err)
{
    gpu_device *g = (gpu_device *)d;
    bool pinned = kind == MEMORY_PINNED;
    held_block block = {.bytes = bytes, .kind = kind};
    if (pinned ? may_pin(g, block)
               : bytes <= d->about.vram_budget - MIN(d->about.vram_held, d->about.vram_budget))
        block.memory = g->runtime->alloc(g->card, MAX(bytes, 1), pinned);
    if (block.memory && device_hold(d, block)) {
        d->about.vram_held += vram_taken_by(block);
        g->pinned += pinned ? bytes : 0;
        return block.memory;
    }
    if (block.memory)
        g->runtime->release(g->card, block.memory, pinned);
    error_write(err, "cannot have %zu MiB of %s for %s, with %zu of %zu MiB of VRAM held",
                DIV_UP(bytes, MIB), pinned ? "pinned RAM" : "VRAM", what, d->about.vram_held / MIB,
                d->about.vram_budget / MIB);
    return NULL;
}

static void gpu_release(device *d, void *memory)
{
    gpu_device *g = (gpu_device *)d;
    if (!memory)
        return;
    held_block block = device_let_go(d, memory);
    d->about.vram_held -= vram_taken_by(block);
    g->pinned -= block.kind == MEMORY_DEVICE ? 0 : block.bytes;
    if (block.kind == MEMORY_LENT)
        g->runtime->unpin(g->card, memory);
    else
        g->runtime->release(g->card, memory, block.kind == MEMORY_PINNED);
}

static size_t gpu_spare_vram(device *d)
{
    gpu_device *g = (gpu_device *)d;
    size_t free_bytes, total;
    g->runtime->memory(g->card, &free_bytes, &total);
    size_t allowed = card_allowance_of(g->facts.pci_address).vram_left;
    free_bytes = MIN(free_bytes, allowed);
    return free_bytes - MIN(g->reserve, free_bytes);
}

static uint8_t *gpu_pin(device *d, const uint8_t *pages, size_t bytes, bool writable)
{
    gpu_device *g = (gpu_device *)d;
    held_block block = {.memory = (void *)pages, .bytes = bytes, .kind = MEMORY_LENT};
    if ((!writable && !g->allowed.pins_files) || !may_pin(g, block) || !device_hold(d, block))
        return NULL;
    const uint8_t *on_device = g->runtime->pin(g->card, pages, bytes, writable);
    if (on_device)
        g->pinned += bytes;
    else
        device_let_go(d, pages);
    return (uint8_t *)on_device;
}

static void gpu_unpin(device *d, const uint8_t *pages)
{
    gpu_release(d, (void *)pages);
}

/* ---- Queues */

static void gpu_copy(device *d, void *to, const void *from, size_t bytes)
{
    gpu_device *g = (gpu_device *)d;
    g->runtime->copy(g->card, QUEUE_MAIN, to, from, bytes);
    g->runtime->wait(g->card, QUEUE_MAIN);
}

static void gpu_clear(device *d, void *memory, size_t bytes)
{
    gpu_device *g = (gpu_device *)d;
    g->runtime->clear(g->card, memory, bytes);
}

static void gpu_start_copy(device *d, void *to, const void *from, size_t bytes)
{
    gpu_device *g = (gpu_device *)d;
    g->runtime->copy(g->card, QUEUE_SIDE, to, from, bytes);
}

static void gpu_follow(device *d, device_queue queue)
{
    gpu_device *g = (gpu_device *)d;
    g->runtime->follow(g->card, queue);
}

static bool gpu_idle(device *d, device_queue queue)
{
    gpu_device *g = (gpu_device *)d;
    return g->runtime->idle(g->card, queue);
}

static void gpu_wait(device *d, device_queue queue)
{
    gpu_device *g = (gpu_device *)d;
    g->runtime->wait(g->card, queue);
}

/* ---- Working memory */

static scratch_request scratch_of(const device_facts *card, const model *m, device_limits limits,
                                  bool prefill)
{
    return (scratch_request){
        .card = card,
        .shape = &m->shape,
        .limits = limits,
        .size = {.tokens = prefill ? limits.tokens : limits.decode_tokens, .depth = limits.context},
        .prefill = prefill};
}

static size_t scratch_bytes(scratch_request r)
{
    bump dry = {0};
    gpu_lay_out_scratch(&r, &dry);
    return dry.used;
}

/* The driver holds 3.9 KB of VRAM for each kernel of a graph, and a layer has about 15. */
static size_t graph_bytes(const device_facts *card, device_limits limits)
{
    return card->graphs ? (size_t)limits.graph_layers * (60 << 10) : 0;
}

device_needs gpu_needs(const device_facts *card, const model *m, device_limits limits)
{
    return (device_needs){.kept = scratch_bytes(scratch_of(card, m, limits, false)) +
                                  graph_bytes(card, limits),
                          .prefill = scratch_bytes(scratch_of(card, m, limits, true))};
}

static bool gpu_prepare(device *d, const model *m, device_limits limits, error *err)
{
    gpu_device *g = (gpu_device *)d;
    g->model = m;
    g->limits = limits;
    scratch_request decode = scratch_of(&d->about, m, limits, false);
    bump c = {.block = gpu_alloc(d, MEMORY_DEVICE, scratch_bytes(decode), "buffers", err)};
    d->about.vram_held += graph_bytes(&d->about, limits);
    if (!c.block)
        return false;
    g->decode = gpu_lay_out_scratch(&decode, &c);
    return gpu_load_codebooks(g, err) && gpu_runs_prepare(g, err);
}

static void gpu_lay_out_prefill(device *d, bump *c, batch_size size)
{
    gpu_device *g = (gpu_device *)d;
    scratch_request r = scratch_of(&d->about, g->model, g->limits, true);
    r.size = size;
    g->prefill = gpu_lay_out_scratch(&r, c);
    if (g->prefill.sums)
        gpu_clear(d, g->prefill.sums,
                  (size_t)size.tokens * (size_t)g->model->shape.hidden * sizeof(int64_t));
}

/* ---- The device */

static device_counters gpu_counters(device *d)
{
    gpu_device *g = (gpu_device *)d;
    size_t free_bytes, total;
    g->runtime->memory(g->card, &free_bytes, &total);
    device_counters c = {.kernel_launches = g->launches, .vram_in_use = total - free_bytes};
    if (g->decode.kv_fetched)
        gpu_copy(d, &c.kv_pages_fetched, g->decode.kv_fetched, sizeof c.kv_pages_fetched);
    return c;
}

static void gpu_free(device *d)
{
    gpu_device *g = (gpu_device *)d;
    if (g->card) {
        gpu_wait(d, QUEUE_MAIN);
        gpu_wait(d, QUEUE_SIDE);
        gpu_drop_graphs(d);
        device_release_all(d);
        g->runtime->close(g->card, d->resets);
    }
    arena memory = g->memory;
    arena_free(&memory);
}

static const card_ops card_only_ops = {
    .spare_vram = gpu_spare_vram,
    .pin = gpu_pin,
    .unpin = gpu_unpin,
    .start_copy = gpu_start_copy,
    .follow = gpu_follow,
    .idle = gpu_idle,
    .wait = gpu_wait,
    .drop_graphs = gpu_drop_graphs,
    .scatter = gpu_scatter,
    .read_rate = gpu_read_rate,
    .prepare_jobs = gpu_prepare_jobs,
    .jobs = gpu_jobs,
};

static const device_ops ops = {
    .free = gpu_free,
    .alloc = gpu_alloc,
    .release = gpu_release,
    .copy = gpu_copy,
    .clear = gpu_clear,
    .prepare = gpu_prepare,
    .lay_out_prefill = gpu_lay_out_prefill,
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
    .join_experts = gpu_join_experts,
    .top_k = gpu_top_k,
    .unpack = gpu_unpack,
    .tower_matmul = gpu_matmul,
    .layer_norm = gpu_layer_norm,
    .gelu = gpu_gelu,
    .patch_attend = gpu_patch_attend,
    .patch_attend_scratch = gpu_patch_attend_scratch,
    .counters = gpu_counters,
};

static void set_budget(gpu_device *g, size_t budget, size_t reserve)
{
    size_t free_bytes, total;
    g->runtime->memory(g->card, &free_bytes, &total);
    size_t driver = MIN(total - free_bytes, MOST_DRIVER_BYTES + g->facts.launch_bytes);
    g->allowed = card_allowance_of(g->facts.pci_address);
    bool is_sign = g->allowed.vram_left == SIZE_MAX; /* on Windows every card has a watchdog */
    g->base.about.drives_screen =
        (is_sign && g->facts.has_watchdog) || card_drives_screen(g->facts.pci_address);
    g->reserve = reserve != RESERVE_AUTO       ? reserve
                 : g->base.about.drives_screen ? RESERVE_WITH_SCREEN
                                               : RESERVE;
    g->base.about.vram_bytes = MIN(budget ? budget : SIZE_MAX, total);
    g->base.about.vram_budget = MIN(budget ? budget : SIZE_MAX, driver + gpu_spare_vram(&g->base));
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
    d->about.lanes = g->facts.lanes;
    d->about.processors = g->facts.processors;
    d->about.smem_bytes = g->facts.smem_bytes;
    d->about.features = g->facts.features;
    memcpy(d->about.id, card->id, sizeof d->about.id);
    snprintf(d->about.name, sizeof d->about.name, "%s", g->facts.name);
    snprintf(d->about.architecture, sizeof d->about.architecture, "%s", g->facts.architecture);
    snprintf(d->about.driver, sizeof d->about.driver, "%s", g->facts.driver);
    return true;
}

device *gpu_device_new(const char *wanted, notice_list *skipped, size_t budget, size_t reserve,
                       error *err)
{
    found_card cards[MAX_CARDS];
    arena memory = {0};
    int count = cards_find(wanted, cards, err);
    gpu_device *g = count ? ARENA_NEW(&memory, gpu_device, 1, err) : NULL;
    if (!g)
        return NULL;
    g->memory = memory;
    g->base = (device){.ops = &ops,
                       .card = &card_only_ops,
                       .about = {.has_vram = true, .graphs = true, .host_experts = true}};
    for (int i = 0; i < count; i++) {
        error later, *why = i ? &later : err; /* the best card's trouble is the one to report */
        if (open_card(g, &cards[i], why)) {
            set_budget(g, budget, reserve);
            return &g->base;
        }
        if (skipped)
            notice(skipped, "%.300s; it is not used", why->text);
    }
    gpu_free(&g->base);
    return NULL;
}

device_facts gpu_typical_card(size_t vram_bytes)
{
    return (device_facts){.name = "a supposed card, since none here has that budget",
                          .architecture = "sm_86",
                          .has_vram = true,
                          .vram_bytes = vram_bytes,
                          .vram_budget = vram_bytes,
                          .vram_held = MOST_DRIVER_BYTES,
                          .lanes = 32,
                          .processors = 48,
                          .smem_bytes = 99 << 10,
                          .features = AMPERE_FEATURES};
}

card_allowance gpu_allowance(const device *d)
{
    return ((const gpu_device *)d)->allowed;
}

uint64_t gpu_variants_launched(const device *d)
{
    return ((const gpu_device *)d)->variants_launched;
}
