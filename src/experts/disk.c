/* disk.c - an expert's way from the disk into a slot.
 *
 * A direct read takes whole pages. From a pack an expert is one such read. From the model's file it
 * is three, and each part then starts as far into its page as it does there. */
#include "experts/disk.h"

#include "base/system.h"

/* A read that someone waits for should have nothing in front of it, and the next layer's is a
 * fraction of a read's time away. So such a read stops the reading ahead until its pass ends; it
 * then starts with one expert, and grows to this many at once. */
enum { MOST_AHEAD = 3 };

static const double SECONDS_BEFORE_SLEEP = 0.003;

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

static int plan_reads(ram_cache *s, ram_slot *slot)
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
        uint64_t start = pack->starts[s->model->first_layer + layer];
        slot->reads[0] = read_of(slot, &pack->file, start + (size_t)index * bytes, bytes, 0);
        return 1;
    }
    expert_weights e = expert_at(set, index);
    const matrix parts[] = {e.gate, e.up, e.down};
    for (size_t part = 0, at = 0; part < EXPERT_PARTS; at += ram_part_bytes(parts[part++])) {
        const watched_file *file = model_file_of(s->model, parts[part].data);
        uint64_t offset = (uint64_t)(parts[part].data - file->map.data);
        slot->offsets[part] = (int)(at + offset % DISK_PAGE);
        slot->reads[part] = read_of(slot, file, offset, matrix_bytes(parts[part]), at);
    }
    return EXPERT_PARTS;
}

static void issue_reads(ram_cache *s, ram_slot *slot)
{
    slot->reads_left = plan_reads(s, slot);
    for (int i = 0; i < slot->reads_left; i++)
        reader_start(s->reader, &slot->reads[i]);
}

void disk_start_read(ram_cache *s, int slot, int expert, bool ahead)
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

/* A record is checked when it is first read. That takes a while, so the lock is left meanwhile. */
static bool came_whole(ram_cache *s, ram_slot *slot, int failure)
{
    const expert_pack *pack = s->config.pack;
    int layer = s->model->first_layer + slot->expert / s->stride, index = slot->expert % s->stride;
    if (!pack)
        return false;
    bool whole = !failure && s->verified[slot->expert];
    if (!failure && !whole) {
        mutex_unlock(&s->lock);
        whole = pack_record_is_whole(pack, model_whole(s->model), layer, index, slot->memory);
        mutex_lock(&s->lock);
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

static void note_failure(ram_cache *s, const ram_slot *slot, int failure)
{
    int layer = slot->expert / s->stride;
    if (!s->failed)
        error_write(&s->fault, "%s: cannot read expert %d of layer %d: %s",
                    model_file_of(s->model, s->model->experts[layer].first.down.data)->path,
                    slot->expert % s->stride, s->model->first_layer + layer,
                    reader_failure_text(failure));
    s->failed = true;
}

static void arrived(ram_cache *s, ram_slot *slot)
{
    if (slot->ahead) {
        s->ahead_reads--;
        s->ahead_limit += s->ahead_limit && s->ahead_limit < MOST_AHEAD;
    } else if (!--s->wanted_reads) {
        s->counted.seconds += clock_seconds() - s->busy_since;
    }
    ram_slot_publish(s, (int)(slot - s->slots));
    disk_read_ahead(s);
    s->arrivals++;
    mutex_notify(&s->lock);
}

static void read_ended(void *context, int failure)
{
    ram_slot *slot = context;
    ram_cache *s = slot->owner;
    mutex_lock(&s->lock);
    if (slot->packed && !came_whole(s, slot, failure)) {
        issue_reads(s, slot);
    } else {
        if (failure)
            note_failure(s, slot, failure);
        if (!--slot->reads_left)
            arrived(s, slot);
    }
    mutex_unlock(&s->lock);
}

bool disk_await(ram_cache *s, double since)
{
    double deadline = since + s->config.timeout;
    mutex_wait(&s->lock, deadline);
    if (clock_seconds() < deadline)
        return true;
    error_write(&s->fault, "%s: the disk has not delivered an expert for %g s",
                s->model->file->path, s->config.timeout);
    s->failed = s->stalled = true;
    return false;
}

void disk_await_eagerly(ram_cache *s, double since)
{
    unsigned seen = s->arrivals;
    mutex_unlock(&s->lock);
    while (s->arrivals == seen && clock_seconds() - since < SECONDS_BEFORE_SLEEP)
        reader_poll(s->reader);
    mutex_lock(&s->lock);
    if (s->arrivals == seen)
        disk_await(s, since);
}

/* ---- Reading ahead */

/* The hottest expert that has no slot and could have one. */
static int most_wanted(const ram_cache *s)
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

void disk_read_ahead(ram_cache *s)
{
    while (!s->failed && !s->wanted_reads && s->ahead_reads < s->ahead_limit) {
        int expert = most_wanted(s);
        if (expert == NOWHERE)
            return;
        int slot = ram_slot_find_free(s, class_of(s, expert));
        ram_slot_move_in(s, slot, expert);
        disk_start_read(s, slot, expert, true);
    }
}

void ram_cache_read_ahead(ram_cache *s)
{
    mutex_lock(&s->lock);
    s->ahead_limit = MAX(s->ahead_limit, 1);
    disk_read_ahead(s);
    mutex_unlock(&s->lock);
}

/* ---- Measuring */

static void probe_ended(void *context, int failure)
{
    (void)failure;
    ram_cache *s = context;
    mutex_lock(&s->lock);
    s->wanted_reads--;
    mutex_notify(&s->lock);
    mutex_unlock(&s->lock);
}

double ram_cache_measure(ram_cache *s)
{
    enum { AT_ONCE = 8, ROUNDS = 16 };
    const slot_class *transit = &s->classes[s->n_classes];
    const watched_file *file = model_file_of(s->model, s->model->experts->first.gate.data);
    size_t size = MIN(transit->slot_bytes, file->map.bytes / DISK_PAGE * DISK_PAGE), bytes = 0;
    mutex_lock(&s->lock);
    while (s->wanted_reads + s->ahead_reads && disk_await(s, clock_seconds()))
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
        while (s->wanted_reads && disk_await(s, clock_seconds()))
            continue;
    }
    mutex_unlock(&s->lock);
    return (double)bytes / (clock_seconds() - start);
}
