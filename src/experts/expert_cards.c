#include "experts/expert_cards.h"

static bool load_card(expert_card *card, const model *m, int most_slots, int max_tokens, error *err)
{
    device *d = card->device;
    card->sums = d->card->prepare_jobs(d, m, max_tokens, err);
    size_t room = MIN(card->room, device_vram_left(d));
    card->end = expert_cache_bytes_within(m, card->start + room, most_slots);
    size_t bytes = card->end - card->start + OVERREAD;
    card->block = card->sums ? d->ops->alloc(d, MEMORY_DEVICE, bytes, "experts", err) : NULL;
    return card->block || error_prefix(err, "device %s", d->about.id);
}

bool expert_cards_load(expert_cards *c, const model *m, int most_slots, int max_tokens, error *err)
{
    EACH_EXPERT_CARD(card, c) {
        card->start = card > c->at ? card[-1].end : 0;
        if (!load_card(card, m, most_slots, max_tokens, err))
            return false;
    }
    return true;
}

int expert_cards_find(const expert_cards *c, int slot)
{
    int index = 0;
    while (c->cache->slots[slot].offset >= c->at[index].end)
        index++;
    return index;
}

uint8_t *expert_cards_address(const expert_cards *c, int slot)
{
    const expert_card *card = &c->at[expert_cards_find(c, slot)];
    return card->block + (c->cache->slots[slot].offset - card->start);
}

typedef struct {
    device *device;
    jobs_op op;
} card_request;

static void issue_jobs(void *context)
{
    const card_request *r = context;
    r->device->card->jobs(r->device, &r->op);
}

static jobs_op jobs_of(expert_cards *c, const expert_card *card, const mailbox *mail)
{
    const miss_request *q = &mail->head->miss_request;
    jobs_op op = {.layer = q->layer,
                  .n_tokens = q->n_tokens,
                  .jobs = c->jobs,
                  .uses = mail->uses,
                  .x = mail->x};
    size_t offsets[4];
    vram_slot_layout(&c->cache->model->experts[q->layer], offsets);
    for (int part = 0; part < EXPERT_PARTS; part++)
        op.slot_offsets[part] = (int)offsets[part];
    for (int i = 0; i < q->n_jobs; i++) {
        int slot = ~q->jobs[i].expert;
        if (slot >= 0 && c->at + expert_cards_find(c, slot) == card)
            c->jobs[op.n_jobs++] = (slot_job){.slot = expert_cards_address(c, slot),
                                              .first_use = q->jobs[i].first_use,
                                              .n_uses = q->jobs[i].n_uses};
    }
    return op;
}

void expert_cards_start(expert_cards *c, const mailbox *mail)
{
    EACH_EXPERT_CARD(card, c) {
        card_request r = {.device = card->device, .op = jobs_of(c, card, mail)};
        card->is_working = r.op.n_jobs;
        card->hits += (uint64_t)r.op.n_jobs;
        card->bytes_hit +=
            (uint64_t)r.op.n_jobs * expert_bytes(&c->cache->model->experts[r.op.layer]);
        if (!card->is_working)
            continue;
        r.device->ops->run(r.device, 0, issue_jobs, &r);
        r.device->card->idle(r.device, QUEUE_MAIN); /* some drivers hold launches until asked */
    }
}

void expert_cards_add(expert_cards *c, const mailbox *mail)
{
    size_t tokens = (size_t)mail->head->miss_request.n_tokens;
    EACH_EXPERT_CARD(card, c) {
        if (!card->is_working)
            continue;
        c->failed |= !card->device->ops->finish(card->device, &c->fault);
        const int64_t *restrict from = card->sums;
        int64_t *restrict to = mail->sums;
        for (size_t i = 0, n = tokens * (size_t)c->cache->model->shape.hidden; i < n; i++)
            to[i] += from[i];
    }
}
