/* store_reads.c - an expert's way from the disk into a slot.
 *
 * A direct read takes whole pages. From a pack an expert is one such read. From the model's file it
 * is three, and each part then starts as far into its page as it does there. */
#include "base/system.h"
#include "experts/store_internal.h"

/* A read that someone waits for should have nothing in front of it, and the next layer's is a
 * fraction of a read's time away. So such a read stops the reading ahead until its pass ends; it
 * then starts with one expert, and grows to this many at once. */
enum { MOST_AHEAD = 3 };

static const double SECONDS_BEFORE_SLEEP = 0.003;

static size_t part_room(matrix part)
{
    return ROUND_UP(matrix_bytes(part) + OVERREAD, DISK_PAGE) + DISK_PAGE;
}

size_t store_slot_bytes(const expert_set *set)
{
    return part_room(set->first.gate) + part_room(set->first.up) + part_room(set->first.down);
}

static void read_ended(void *context, int failure);

static disk_read read_of(ram_slot *slot, const watched_file *file, uint64_t offset, size_t bytes,
                         size_t at)
{
    size_t lead = offset % DISK_PAGE;
    return (disk_read){.descriptor = file->descriptor,
                       .to = slot->memory + at,
                       .offset = offset - lead,
                       .bytes = ROUND_UP(lead + bytes, DISK_PAGE),
                       .needed = lead + bytes,
                       .done = read_ended,
                       .context = slot};
}

static int plan_reads(expert_store *s, ram_slot *slot)
{
    int layer = slot->expert / s->stride, index = slot->expert % s->stride;
    const expert_set *set = &s->model->experts[layer];
    const expert_pack *pack = s->config.pack;
    slot->packed = pack && layer < s->model->shape.layers;
    if (slot->packed) {
        size_t offsets[4], bytes = pack_record_bytes(set);
        vram_slot_layout(set, offsets);
        for (int part = 0; part < EXPERT_PARTS; part++)
            slot->offsets[part] = (int)offsets[part];
        slot->reads[0] =
            read_of(slot, &pack->file, pack->starts[layer] + (size_t)index * bytes, bytes, 0);
        return 1;
    }
    expert_weights e = expert_at(set, index);
    const matrix parts[] = {e.gate, e.up, e.down};
    for (size_t part = 0, at = 0; part < EXPERT_PARTS; at += part_room(parts[part++])) {
        const watched_file *file = model_file_of(s->model, parts[part].data);
        uint64_t offset = (uint64_t)(parts[part].data - file->map.data);
        slot->offsets[part] = (int)(at + offset % DISK_PAGE);
        slot->reads[part] = read_of(slot, file, offset, matrix_bytes(parts[part]), at);
    }
    return EXPERT_PARTS;
}

static void issue_reads(expert_store *s, ram_slot *slot)
{
    slot->reads_left = plan_reads(s, slot);
    for (int i = 0; i < slot->reads_left; i++)
        reader_start(s->reader, &slot->reads[i]);
}

void store_start_read(expert_store *s, int slot, int expert, bool ahead)
{
    s->slots[slot].expert = expert;
    s->slots[slot].ahead = ahead;
    if (ahead) {
        s->ahead_reads++;
        s->counted.ahead_read++;
    } else {
        s->busy_since = s->wanted_reads++ ? s->busy_since : clock_seconds();
        s->ahead_limit = 0;
        s->counted.reads++;
        s->counted.bytes += expert_bytes(&s->model->experts[expert / s->stride]);
    }
    issue_reads(s, &s->slots[slot]);
}

void store_publish(expert_store *s, int slot)
{
    const ram_slot *in = &s->slots[slot];
    if (s->failed || !in->block->on_device || s->tenants[slot] == NOWHERE)
        return;
    stored_expert *entry = &s->config.table[in->expert];
    for (int part = 0; part < EXPERT_PARTS; part++)
        entry->parts[part] =
            in->block->on_device + (in->memory - in->block->pages) + in->offsets[part];
    __atomic_store_n(&entry->ready, 1, __ATOMIC_RELEASE);
}

/* A record is checked when it is first read. That takes a while, so the lock is left meanwhile. */
static bool came_whole(expert_store *s, ram_slot *slot, int failure)
{
    const expert_pack *pack = s->config.pack;
    int layer = slot->expert / s->stride, index = slot->expert % s->stride;
    if (!pack)
        return false;
    bool whole = !failure && s->verified[slot->expert];
    if (!failure && !whole) {
        monitor_leave(&s->lock);
        whole = pack_record_is_whole(pack, s->model, layer, index, slot->memory);
        monitor_enter(&s->lock);
    }
    error changed;
    if (!whole)
        error_write(&s->pack_fault, "%s: expert %d of layer %d: %s", pack->file.path, index, layer,
                    failure ? reader_failure_text(failure) : "the pack is damaged");
    else if (!watch_check(&pack->file, &changed))
        s->pack_fault = changed, whole = false;
    s->config.pack = whole ? s->config.pack : NULL;
    return s->verified[slot->expert] = whole;
}

static void note_failure(expert_store *s, const ram_slot *slot, int failure)
{
    int layer = slot->expert / s->stride;
    if (!s->failed)
        error_write(&s->fault, "%s: cannot read expert %d of layer %d: %s",
                    model_file_of(s->model, s->model->experts[layer].first.down.data)->path,
                    slot->expert % s->stride, layer, reader_failure_text(failure));
    s->failed = true;
}

static void arrived(expert_store *s, ram_slot *slot)
{
    if (slot->ahead) {
        s->ahead_reads--;
        s->ahead_limit += s->ahead_limit && s->ahead_limit < MOST_AHEAD;
    } else if (!--s->wanted_reads) {
        s->counted.seconds += clock_seconds() - s->busy_since;
    }
    store_publish(s, (int)(slot - s->slots));
    store_fill_ahead(s);
    s->arrivals++;
    monitor_notify(&s->lock);
}

static void read_ended(void *context, int failure)
{
    ram_slot *slot = context;
    expert_store *s = slot->store;
    monitor_enter(&s->lock);
    if (slot->packed && !came_whole(s, slot, failure)) {
        issue_reads(s, slot);
    } else {
        if (failure)
            note_failure(s, slot, failure);
        if (!--slot->reads_left)
            arrived(s, slot);
    }
    monitor_leave(&s->lock);
}

bool store_await(expert_store *s, double since)
{
    double deadline = since + s->config.timeout;
    monitor_wait(&s->lock, deadline);
    if (clock_seconds() < deadline)
        return true;
    error_write(&s->fault, "%s: the disk has not delivered an expert for %g s",
                s->model->file->path, s->config.timeout);
    s->failed = s->stalled = true;
    return false;
}

void store_await_eagerly(expert_store *s, double since)
{
    unsigned seen = s->arrivals;
    monitor_leave(&s->lock);
    while (s->arrivals == seen && clock_seconds() - since < SECONDS_BEFORE_SLEEP)
        reader_poll(s->reader);
    monitor_enter(&s->lock);
    if (s->arrivals == seen)
        store_await(s, since);
}

/* ---- Reading ahead */

/* The hottest expert that has no slot and could have one. */
static int most_wanted(const expert_store *s)
{
    int best = NOWHERE;
    float most = -1;
    for (int layer = 0; layer < model_blocks(s->model); layer++) {
        int first = layer * s->stride, end = first + s->model->experts[layer].count;
        for (int e = s->classes[class_of(s, first)].n_free ? first : end; e < end; e++)
            if (s->heat[e] > most && s->slot_of[e] == NOWHERE && !s->covered[e]) {
                most = s->heat[e];
                best = e;
            }
    }
    return best;
}

void store_fill_ahead(expert_store *s)
{
    while (!s->failed && !s->wanted_reads && s->ahead_reads < s->ahead_limit) {
        int expert = most_wanted(s);
        if (expert == NOWHERE)
            return;
        int slot = store_free_slot(s, class_of(s, expert));
        store_move_in(s, slot, expert);
        store_start_read(s, slot, expert, true);
    }
}

void store_read_ahead(expert_store *s)
{
    monitor_enter(&s->lock);
    s->ahead_limit = MAX(s->ahead_limit, 1);
    store_fill_ahead(s);
    monitor_leave(&s->lock);
}

/* ---- Measuring */

expert_weights store_sample(const expert_store *s, int layer, int index)
{
    const slot_class *c = &s->classes[class_of(s, layer * s->stride)];
    c = c->first < c->end ? c : &s->classes[s->n_classes];
    int slot = c->first + index % (c->end - c->first);
    if (s->slots[slot].expert != NOWHERE)
        return store_weights(s, slot);
    expert_weights zeros = s->model->experts[layer].first;
    const uint8_t *at = s->slots[slot].memory;
    EACH_MATRIX(part, &zeros) {
        part->data = at;
        at += part_room(*part);
    }
    return zeros;
}

static void probe_ended(void *context, int failure)
{
    (void)failure;
    expert_store *s = context;
    monitor_enter(&s->lock);
    s->wanted_reads--;
    monitor_notify(&s->lock);
    monitor_leave(&s->lock);
}

double store_measure(expert_store *s)
{
    enum { AT_ONCE = 8, ROUNDS = 16 };
    const slot_class *transit = &s->classes[s->n_classes];
    const watched_file *file = model_file_of(s->model, s->model->experts->first.gate.data);
    size_t size = MIN(transit->slot_bytes, file->map.bytes / DISK_PAGE * DISK_PAGE), bytes = 0;
    monitor_enter(&s->lock);
    while (s->wanted_reads + s->ahead_reads && store_await(s, clock_seconds()))
        continue;
    double start = clock_seconds();
    for (int round = 0; round < ROUNDS && !s->failed; round++) {
        for (int i = transit->first; i < MIN(transit->first + AT_ONCE, transit->end); i++) {
            disk_read *read = s->slots[i].reads;
            *read = read_of(&s->slots[i], file, bytes % (file->map.bytes / size * size), size, 0);
            read->done = probe_ended;
            read->context = s;
            bytes += size;
            s->wanted_reads++;
            reader_start(s->reader, read);
        }
        while (s->wanted_reads && store_await(s, clock_seconds()))
            continue;
    }
    monitor_leave(&s->lock);
    return (double)bytes / (clock_seconds() - start);
}
