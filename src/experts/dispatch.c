#include "experts/dispatch.h"

#include <math.h>

#include "base/system.h"

/* ---- Loading */

/* A part may start anywhere in a line, and is read in whole ones. */
static int room_bytes(const model *m)
{
    size_t most = 0;
    for (int layer = 1; m->shape.experts_used && layer < m->shape.layers; layer++)
        EACH_MATRIX(part, &m->experts[layer].first)
            most = MAX(most, matrix_bytes(*part));
    return (int)ROUND_UP(most + 2 * OVERREAD, OVERREAD);
}

static void lay_out_tables(expert_dispatch *x, const model *m, bool lookahead, bump *c)
{
    size_t experts = model_expert_places(m);
    x->state = BUMP_NEW(c, routing_state, 1);
    x->cache.demand = x->demand = BUMP_NEW(c, uint32_t, experts);
    x->cache.table = BUMP_NEW(c, const uint8_t *, experts);
    x->cache.victims = BUMP_NEW(c, victim, model_blocks(m) * MAX_LANDINGS);
    if (!lookahead)
        return;
    x->ahead.predicted = BUMP_NEW(c, predicted_misses, m->shape.layers);
    x->ahead.room_bytes = room_bytes(m);
    x->ahead.rooms = bump_alloc(c, (size_t)x->ahead.room_bytes * MAX_PREDICTED * EXPERT_PARTS);
}

size_t dispatch_bytes(const device_facts *d, const model *m)
{
    bump c = {0};
    lay_out_tables(&(expert_dispatch){0}, m, d->lookahead, &c);
    return c.used;
}

bool dispatch_start(expert_dispatch *x, device *d, expert_store *store, error *err)
{
    *x = (expert_dispatch){.device = d,
                           .store = store,
                           .cache = {.uploads = x->uploads},
                           .uploads = {{.device = d, .store = store}},
                           .prefetches = store->policy.pcie_frac != 0 || !d->about.host_experts,
                           .prefetch_tokens = PREFETCH_TOKENS,
                           .prefetch = {.cache = &x->cache.policy, .uploads = x->uploads},
                           .guesses = {.cache = &x->cache.policy, .uploads = x->uploads}};
    size_t bytes = dispatch_bytes(&d->about, store->model);
    bump c = {.block = d->ops->alloc(d, MEMORY_DEVICE, bytes, "the expert table", err)};
    lay_out_tables(x, store->model, d->about.lookahead, &c);
    return c.block;
}

/* An expert card has VRAM set aside for so many. */
static int most_asked(const expert_dispatch *x, int max_tokens)
{
    int most = x->store->cards.count ? PREFETCH_TOKENS : 2 * PREFETCH_TOKENS;
    return x->prefetches ? MIN(max_tokens, most) : max_tokens;
}

bool dispatch_start_cards(expert_dispatch *x, int max_tokens, error *err)
{
    expert_store *store = x->store;
    upload_queue *u = x->uploads;
    store->cards.cache = &x->cache.policy;
    EACH_EXPERT_CARD(card, &store->cards) {
        *++u = (upload_queue){.device = card->device,
                              .store = store,
                              .is_foreign =
                                  !devices_share_a_driver(&card->device->about, &x->device->about)};
        uploads_open_ring(u, prefetch_buffer_bytes(store->model), &x->memory);
    }
    return expert_cards_load(&store->cards, store->model, store->policy.slots,
                             most_asked(x, max_tokens), err);
}

static void lay_out_pinned(expert_dispatch *x, bump *c)
{
    const model *m = x->store->model;
    mail_shape most = {
        .n_tokens = x->most_asked, .used = m->shape.experts_used, .hidden = m->shape.hidden};
    x->mail = mailbox_lay_out(c, most, x->device->about.checked_handshake);
    x->guesses.rooms_of = BUMP_NEW(c, uint16_t, model_expert_places(m));
}

static bool open_mailbox(expert_dispatch *x, error *err)
{
    device *d = x->device;
    bump c = {0};
    lay_out_pinned(x, &c);
    c = (bump){.block = d->ops->alloc(d, MEMORY_PINNED, c.used, "the mailbox", err)};
    lay_out_pinned(x, &c);
    return c.block;
}

static bool caches_experts(const expert_dispatch *x)
{
    return x->device->card && x->store->model->shape.experts_used;
}

bool dispatch_take(expert_dispatch *x, expert_room room, error *err)
{
    if (!caches_experts(x))
        return true;
    x->can_miss = room.can_miss;
    x->most_asked = most_asked(x, room.max_tokens);
    x->has_cache =
        vram_cache_start(&x->cache, room.block, room.bytes, x->can_miss, &x->memory, err);
    return x->has_cache &&
           (!x->can_miss || (open_mailbox(x, err) && store_take_table(x->store, x->device, err)));
}

static bool load_store(expert_dispatch *x, error *err)
{
    expert_store *store = x->store;
    const model *m = store->model;
    device *d = x->device;
    bool in_place = !store->policy.stored && store_pin_file(store, d, !x->can_miss);
    if (!x->can_miss || (in_place && !d->about.host_experts && !store->cards.count))
        return true;
    if (!in_place && model_file_of(m, m->experts->first.gate.data)) {
        uploads_open_ring(x->uploads, prefetch_buffer_bytes(m), &x->memory);
        if (!store_open_ram_cache(store, d, &x->cache.policy, err))
            return false;
    }
    if (!d->about.host_experts) {
        d->about.graphs = false;
        notice(store->notices, "the CPU computes any miss that the card cannot read; with "
                               "--host-experts off the host waits for it, so there are no graphs");
    }
    return store_start_worker(store, x->mail, x->most_asked, err);
}

static void split_misses(expert_dispatch *x)
{
    const float NARROW_PCIE_SHARE = 0.25f;
    expert_store *store = x->store;
    float asked = store->policy.pcie_frac;
    if (store->ram || (store->worker && isnan(asked)))
        store_measure_misses(store); /* now, since a RAM cache will be reading later */
    if (!store->worker || !x->device->about.host_experts)
        asked = 1;
    x->share_is_measured = isnan(asked);
    x->pcie_share = isnan(asked) ? (float)pcie_share_of(store->rates) : asked;
    /* A copy costs no more than one miss of the same expert, unless the CPU is far faster. */
    x->cache.waits_for_refill = x->pcie_share >= NARROW_PCIE_SHARE;
}

static int choose_prefetch_tokens(const expert_dispatch *x)
{
    const expert_store *store = x->store;
    if (store->ram && !ram_cache_holds_all(store->ram))
        return PREFETCH_TOKENS;
    double unpinned = store->ram ? ram_cache_unpinned_share(store->ram) : 0;
    if (unpinned > 0)
        return x->uploads->ring ? prefetch_tokens_if_unpinned(store->model, unpinned, store->rates)
                                : PREFETCH_TOKENS;
    int tokens = prefetch_tokens_if_pinned(&x->cache.policy, store->rates);
    return MAX(MIN(tokens, x->most_asked + 1), PREFETCH_TOKENS);
}

bool dispatch_load(expert_dispatch *x, error *err)
{
    if (!x->device->card)
        store_map(x->store);
    if (!caches_experts(x))
        return true;
    if (!load_store(x, err))
        return false;
    split_misses(x);
    vram_cache_load(&x->cache);
    ram_cache *ram = x->store->ram;
    if (x->can_miss && x->store->policy.swaps && (!ram || ram_cache_holds_all(ram)))
        vram_cache_follow_text(&x->cache, x->pcie_share > 0);
    x->prefetch_tokens = choose_prefetch_tokens(x);
    if (!x->can_miss)
        store_close(x->store);
    return true;
}

void dispatch_free(expert_dispatch *x)
{
    arena_free(&x->memory);
}

/* ---- A layer */

void dispatch_expect_prefill(expert_dispatch *x)
{
    if (x->step_seconds > 0) /* other experts may be pinned by now */
        x->prefetch_tokens = choose_prefetch_tokens(x);
}

void dispatch_lay_out_prefill(expert_dispatch *x, bump *c, int tokens, int n_buffers)
{
    n_buffers = x->prefetches ? n_buffers : 0;
    bool whole_layers = tokens >= x->prefetch_tokens;
    prefetch_lay_out(&x->prefetch, c, whole_layers ? n_buffers : 0);
    guesses_lay_out(&x->guesses, c, tokens, whole_layers ? 0 : n_buffers);
}

/* Floats are read in place, and pass through nothing from which they could land. */
static bool has_only_block_types(const expert_set *set)
{
    const expert_weights *w = &set->first;
    return !TYPE_IS_FLOAT(w->gate.type) && !TYPE_IS_FLOAT(w->up.type) &&
           !TYPE_IS_FLOAT(w->down.type);
}

/* One launch takes both routers, and the kernel that it gets must not depend on the second. */
static bool routers_are_alike(const layer_weights *first)
{
    return first->router.rows == first[1].router.rows && first->router.type == first[1].router.type;
}

/* The card may then read a layer's misses at any time, as it does for a landing. */
bool dispatch_predicts(const expert_dispatch *x, int layer)
{
    const model *m = x->store->model;
    return x->in_graph && x->ahead.predicted && x->cache.lands && layer > 0 &&
           layer < m->shape.layers && routers_are_alike(&m->layers[layer - 1]) &&
           has_only_block_types(&m->experts[layer]) &&
           (x->store->ram || store_layer_is_pinned(x->store, layer));
}

static expert_sources sources_of(const expert_dispatch *x, int layer, bool prefill)
{
    const expert_store *store = x->store;
    const expert_set *set = &store->model->experts[layer];
    int first = layer * x->cache.policy.stride;
    bool prefetched = prefill && x->prefetch.n_buffers,
         in_place = store_layer_is_pinned(store, layer);
    expert_sources from = {.slots = x->cache.table + first,
                           .can_miss = x->can_miss,
                           .prefetched = prefetched,
                           .stored = store->ram && !prefetched ? store->table + first : NULL,
                           .pcie_share =
                               prefetched ? 1 : (store->ram || in_place ? x->pcie_share : 0),
                           .feedback = prefill ? PREFILL_FEEDBACK : layer,
                           .mail = x->mail,
                           .may_ask = store->worker && !prefetched &&
                                      (x->pcie_share < 1 || !in_place || store->cards.count)};
    if (!x->share_is_measured || (from.may_ask && x->device->about.checked_handshake))
        from.feedback = NO_FEEDBACK;
    if (x->cache.lands && !prefill && has_only_block_types(set)) {
        from.victims = x->cache.victims + layer * MAX_LANDINGS;
        from.landings = x->cache.landings + layer * MAX_LANDINGS;
    }
    if (dispatch_predicts(x, layer)) {
        from.ahead = x->ahead;
        from.ahead.predicted += layer;
    }
    size_t offsets[4];
    vram_slot_layout(set, offsets);
    for (int part = 0; part < EXPERT_PARTS; part++) {
        from.slot_offsets[part] = (int)offsets[part];
        from.host[part] = prefetched
                              ? prefetch_address(&x->prefetch, layer, part)
                              : store_pinned_address(store, expert_part_of(set, part).first.data);
    }
    return from;
}

/* Returns whether the CPU took longer than the card. If it never answers, the join finds out. */
static bool await_cpu(expert_dispatch *x)
{
    x->device->card->wait(x->device, QUEUE_MAIN);
    bool late = !cpu_worker_await(x->store->worker, 0);
    if (late && x->mail.head->fault == MAIL_SOUND)
        cpu_worker_await(x->store->worker, store_timeout(x->store));
    return late;
}

static void guess_beside_the_cpu(expert_dispatch *x, int layer)
{
    x->uploads->workers_are_busy = true;
    guesses_copy(&x->guesses, layer);
    x->uploads->workers_are_busy = false;
}

void dispatch_experts(expert_dispatch *x, experts_op op)
{
    device *d = x->device;
    const model *m = x->store->model;
    op.tail_skip = op.prefill ? 0 : x->store->policy.tail_skip;
    op.demand = x->demand + op.layer * model_most_experts(m);
    op.state = x->state;
    if (x->has_cache)
        op.from = sources_of(x, op.layer, op.prefill);
    if (op.next_logits)
        op.next = sources_of(x, op.layer + 1, op.prefill);
    if (op.from.prefetched)
        prefetch_finish(&x->prefetch, op.layer);
    bool guesses = op.prefill && x->guesses.buffers, is_last = op.layer + 1 >= m->shape.layers;
    if (guesses)
        op.from.rooms = guesses_copy(&x->guesses, op.layer);
    d->ops->experts(d, &op);
    if (op.from.prefetched && !is_last)
        prefetch_start(&x->prefetch, op.layer + 1);
    if (guesses && !is_last)
        guess_beside_the_cpu(x, op.layer + 1);
    op.cpu_was_late = op.from.may_ask && !x->in_graph && await_cpu(x);
    d->ops->join_experts(d, &op);
}

/* ---- A run */

static mail_fault fault_of(const expert_dispatch *x)
{
    return x->store->worker ? x->mail.head->fault : MAIL_SOUND;
}

/* A graph gave up waiting. If the CPU answers after all, the card is made ready for a second try.
 */
static bool recover(expert_dispatch *x)
{
    if (!cpu_worker_await(x->store->worker, store_timeout(x->store)))
        return false;
    x->mail.head->fault = MAIL_SOUND;
    x->device->ops->clear(x->device, &x->state->overdue, sizeof x->state->overdue);
    x->overdue_runs++;
    return true;
}

bool dispatch_check(expert_dispatch *x, error *err)
{
    expert_store *store = x->store;
    if (!x->device->ops->finish(x->device, err))
        return false;
    mail_fault fault = fault_of(x);
    store->stuck |= fault != MAIL_SOUND;
    if (!store_check(store, err))
        return false;
    return fault == MAIL_SOUND || error_set(err, "device %s, %s: %s within %g s",
                                            x->device->about.id, x->device->about.name,
                                            cpu_worker_has_torn_request(store->worker)
                                                ? "the card's request did not reach the CPU whole"
                                                : mail_fault_text(fault),
                                            store_timeout(store));
}

static void set_in_graph(expert_dispatch *x, bool in_graph)
{
    x->in_graph = in_graph;
    for (int i = 0; i <= x->store->cards.count; i++)
        x->uploads[i].workers_are_busy = in_graph;
}

static void attend(expert_dispatch *x, bool attends)
{
    if (x->store->worker)
        miss_thread_attend(x->store->thread, attends);
}

/* A trade cannot be broken off, so the last starts well before the step should end. */
static void trade_pins(expert_dispatch *x, double step_start)
{
    device *d = x->device;
    while (ram_cache_trade(x->store->ram) && !d->card->idle(d, QUEUE_MAIN) &&
           clock_seconds() - step_start < 0.85 * x->step_seconds)
        continue;
    ram_cache_plan_trades(x->store->ram);
}

run_outcome dispatch_run(expert_dispatch *x, uint32_t key, bool brief, device_work *work,
                         void *context, error *err)
{
    device *d = x->device;
    /* A brief step would end long before the host had done its part. */
    bool swaps = key && x->can_miss && !brief;
    bool trades = swaps && x->store->ram && x->store->policy.swaps;
    double start = clock_seconds();
    attend(x, true);
    if (swaps)
        vram_cache_before_step(&x->cache);
    set_in_graph(x, key && d->about.graphs);
    d->ops->run(d, key, work, context);
    if (swaps)
        vram_cache_during_step(&x->cache);
    if (trades)
        trade_pins(x, start);
    if (d->card)
        d->card->wait(d, QUEUE_MAIN);
    if (trades)
        x->step_seconds = clock_seconds() - start;
    if (x->has_cache)
        vram_cache_after_step(&x->cache);
    bool overdue = x->in_graph && fault_of(x) != MAIL_SOUND && recover(x);
    set_in_graph(x, false);
    attend(x, false);
    return !dispatch_check(x, err) ? RUN_FAILED : overdue ? RUN_OVERDUE : RUN_DONE;
}

/* ---- Reports */

routing_state dispatch_count(const expert_dispatch *x)
{
    routing_state counted;
    x->device->ops->copy(x->device, &counted, x->state, sizeof counted);
    return counted;
}

const uint32_t *dispatch_demand(expert_dispatch *x)
{
    return x->has_cache ? vram_cache_read_demand(&x->cache) : x->demand;
}

/* A cache that moves experts reads the demand at each step, and a copy would wait for its swaps. */
uint32_t *dispatch_uses(expert_dispatch *x, uint32_t *uses)
{
    const model *m = x->store->model;
    const uint32_t *demand =
        x->has_cache && x->cache.moving ? x->cache.policy.counted : dispatch_demand(x);
    for (int layer = 0; layer < model_blocks(m); layer++)
        for (int e = 0; e < m->experts[layer].count; e++)
            *uses++ = demand[layer * model_most_experts(m) + e];
    return uses;
}

uint8_t *dispatch_map(const expert_dispatch *x, uint8_t *places)
{
    const model *m = x->store->model;
    int stride = model_most_experts(m);
    for (int layer = 0; layer < model_blocks(m); layer++)
        for (int e = layer * stride; e < layer * stride + m->experts[layer].count; e++)
            *places++ = (uint8_t)(x->has_cache && x->cache.policy.slot_of[e] != NOWHERE
                                      ? EXPERT_IN_VRAM
                                      : store_place_of(x->store, layer, e));
    return places;
}
