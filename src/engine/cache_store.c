/* cache_store.c - two limits decide what stays.
 *
 * All parts together fit the disk's limit, or RAM's if there is no disk: beyond that, the carried
 * state that is worth least goes. The parts in RAM fit RAM's limit: beyond that, those that were
 * used longest ago stay on disk only.
 *
 * A conversation is written once it has been quiet for a while, so that an agent's loop does not
 * wear the disk with states that the next turn makes needless. */
#include "engine/cache_store.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"

static const double QUIET_SECONDS = 10, POLL_SECONDS = 0.05;

/* Few requests go back to a checkpoint that their conversation has passed. */
static const double PASSED_SHARE = 0.125;

static file_label label_of(const checkpoint *c, part_kind part)
{
    return (file_label){c->id, c->parent ? c->parent->id : 0, c->used, c->from, c->to, c->kind,
                        part};
}

static size_t file_bytes(const cache_store *s, int from, int to, part_kind part)
{
    return cache_file_bytes(s->engine, &(file_label){.from = from, .to = to, .part = part});
}

static size_t bytes_of(const cache_store *s, const checkpoint *c, part_kind part)
{
    return file_bytes(s, c->from, c->to, part);
}

static void complain(const cache_store *s, error *fault, const char *consequence)
{
    error_prepend(fault, "%s", consequence);
    s->config.log(fault->text);
}

/* ---- The tree */

static checkpoint *insert(cache_store *s, checkpoint *parent, const file_label *label,
                          const int32_t *tokens)
{
    size_t bytes = (size_t)(label->to - label->from) * sizeof *tokens;
    checkpoint *c = s->count < MAX_CHECKPOINTS ? malloc(sizeof *c + bytes) : NULL;
    if (!c)
        return NULL;
    *c = (checkpoint){.parent = parent,
                      .from = label->from,
                      .to = label->to,
                      .kind = (checkpoint_kind)label->kind,
                      .id = label->id,
                      .used = label->used,
                      .touched = clock_seconds()};
    memcpy(c->tokens, tokens, bytes);
    if (parent)
        parent->children++;
    return s->all[s->count++] = c;
}

static void leave_ram(cache_store *s, checkpoint *c, part_kind part)
{
    if (c->parts[part].ram)
        s->usage.ram -= bytes_of(s, c, part);
    pages_free(c->parts[part].ram, bytes_of(s, c, part));
    c->parts[part].ram = NULL;
}

static void remove_part(cache_store *s, checkpoint *c, part_kind part)
{
    if (c->parts[part].ram || c->parts[part].on_disk)
        s->bytes -= bytes_of(s, c, part);
    leave_ram(s, c, part);
    if (c->parts[part].on_disk) {
        file_label label = label_of(c, part);
        cache_file_remove(s->files, &label);
        s->usage.disk -= bytes_of(s, c, part);
    }
    c->parts[part].on_disk = false;
}

/* Removes the checkpoints that lead to no carried state. Children go before their parents. */
static void prune(cache_store *s)
{
    for (int i = s->count; i--;) {
        checkpoint *c = s->all[i];
        if (can_resume(c) || c->children || c->pinned || c->writing)
            continue;
        remove_part(s, c, PART_CELLS);
        for (int slot = 0; slot < MAX_STEP_ROWS; slot++)
            if (s->bases[slot] == c)
                s->bases[slot] = c->parent;
        if (c->parent)
            c->parent->children--;
        free(c);
        memmove(s->all + i, s->all + i + 1, (size_t)(--s->count - i) * sizeof(checkpoint *));
    }
}

void cache_store_drop(cache_store *s, checkpoint *c)
{
    remove_part(s, c, PART_CARRIED);
    prune(s);
}

/* ---- Writing */

static void write_files(void *context)
{
    cache_store *s = context;
    for (; s->n_written < s->n_orders; s->n_written++) {
        const file_order *o = &s->orders[s->n_orders - 1 - s->n_written];
        if (!cache_file_write(s->files, &o->label, o->source->tokens,
                              o->source->parts[o->label.part].ram, &s->write_fault))
            break;
    }
    s->written = true;
}

static bool is_unwritten(const checkpoint *c, part_kind part)
{
    return c->parts[part].ram && !c->parts[part].on_disk;
}

static bool has_unwritten(const checkpoint *c)
{
    return is_unwritten(c, PART_CELLS) || is_unwritten(c, PART_CARRIED);
}

/* Hands the writer a checkpoint and its ancestors. It starts with the last order, so whatever a
 * file depends on is there before it. */
static void start_writing(cache_store *s, checkpoint *last)
{
    for (checkpoint *c = last; c; c = c->parent)
        for (part_kind part = PARTS; part--;)
            if (is_unwritten(c, part)) {
                s->orders[s->n_orders++] = (file_order){label_of(c, part), c};
                c->writing = true;
            }
    cache_files_limit_strays(s->files, s->config.disk_limit - MIN(s->bytes, s->config.disk_limit));
    s->chore = (chore){.run = write_files, .context = s};
    crew_add(s->writer, &s->chore);
}

static void finish_writing(cache_store *s)
{
    if (!s->n_orders)
        return;
    crew_wait(s->writer);
    for (int i = 0; i < s->n_orders; i++) {
        const file_order *o = &s->orders[s->n_orders - 1 - i];
        o->source->writing = false;
        if (i < s->n_written) {
            o->source->parts[o->label.part].on_disk = true;
            s->usage.disk += cache_file_bytes(s->engine, &o->label);
        }
    }
    if (s->n_written < s->n_orders) {
        s->can_write = false;
        complain(s, &s->write_fault, "new checkpoints stay in RAM");
    }
    s->n_orders = s->n_written = 0;
    s->written = false;
}

void cache_store_drop_marked(cache_store *s)
{
    finish_writing(s);
    for (int i = 0; i < s->count; i++)
        if (s->all[i]->marked)
            remove_part(s, s->all[i], PART_CARRIED);
    prune(s);
}

double cache_store_tend(cache_store *s)
{
    if (s->written)
        finish_writing(s);
    double now = clock_seconds();
    if (s->n_orders)
        return now + POLL_SECONDS;
    if (!s->can_write || s->usage.disk == s->bytes)
        return INFINITY;

    checkpoint *quietest = NULL;
    for (int i = 0; i < s->count; i++) {
        checkpoint *c = s->all[i];
        if (!c->children && has_unwritten(c) && (!quietest || c->touched < quietest->touched))
            quietest = c;
    }
    if (!quietest)
        return INFINITY;
    bool is_crowded = s->bytes - s->usage.disk > s->config.ram_limit / 2;
    if (!is_crowded && now < quietest->touched + QUIET_SECONDS)
        return quietest->touched + QUIET_SECONDS;
    start_writing(s, quietest);
    return now + POLL_SECONDS;
}

/* ---- Making room */

/* The tokens that the carried state saves, over the requests since it last did. So a short side
 * request cannot push out a long conversation. `marked` says that the conversation has gone on. */
static double worth(const cache_store *s, const checkpoint *c)
{
    double tokens = c->to;
    if (c->marked && c->kind != CHECKPOINT_SHARED) {
        const checkpoint *before = c->parent;
        while (before && !can_resume(before))
            before = before->parent;
        tokens = PASSED_SHARE * (c->to - end_of(before));
    }
    return tokens / (double)(1 + s->requests - c->used);
}

static bool drop_least(cache_store *s, double below)
{
    for (int i = 0; i < s->count; i++) {
        checkpoint *c = s->all[i];
        c->marked = false;
        if (c->parent && (c->kind != CHECKPOINT_REPLY || c->children))
            c->parent->marked = true;
    }
    checkpoint *least = NULL;
    for (int i = 0; i < s->count; i++) {
        checkpoint *c = s->all[i];
        if (can_resume(c) && !c->pinned && !c->writing && worth(s, c) < below) {
            least = c;
            below = worth(s, c);
        }
    }
    if (least)
        cache_store_drop(s, least);
    return least;
}

static bool can_leave_ram(const cache_store *s, const checkpoint *c)
{
    return (c->parts[PART_CELLS].ram || c->parts[PART_CARRIED].ram) &&
           (s->can_write || !has_unwritten(c));
}

static bool move_to_disk(cache_store *s)
{
    checkpoint *oldest = NULL;
    for (int i = 0; i < s->count; i++)
        if (can_leave_ram(s, s->all[i]) && (!oldest || s->all[i]->used < oldest->used))
            oldest = s->all[i];
    if (!oldest)
        return false;
    if (oldest->writing || has_unwritten(oldest))
        finish_writing(s);
    if (has_unwritten(oldest) && s->can_write) {
        start_writing(s, oldest);
        finish_writing(s);
    }
    for (part_kind part = 0; part < PARTS; part++)
        if (oldest->parts[part].on_disk)
            leave_ram(s, oldest, part);
    return true;
}

static bool make_room(cache_store *s, size_t bytes, double for_worth)
{
    size_t capacity = s->files ? s->config.disk_limit : s->config.ram_limit;
    if (bytes > MIN(capacity, s->config.ram_limit))
        return false;
    while (s->bytes + bytes > capacity || s->count == MAX_CHECKPOINTS)
        if (!drop_least(s, for_worth))
            return false;
    while (s->usage.ram + bytes > s->config.ram_limit)
        if (!move_to_disk(s) && !drop_least(s, for_worth))
            return false;
    return true;
}

/* ---- Saving and loading */

static bool save_part(cache_store *s, checkpoint *c, part_kind part, const sequence *from)
{
    error fault;
    void *ram = c->parts[part].ram = pages_alloc(bytes_of(s, c, part), "a checkpoint", &fault);
    if (!ram) {
        s->config.log(fault.text);
        return false;
    }
    s->bytes += bytes_of(s, c, part);
    s->usage.ram += bytes_of(s, c, part);
    if (part == PART_CELLS)
        sequence_save_cells(from, c->from, c->to, ram);
    else
        sequence_save_carried(from, ram);
    return true;
}

checkpoint *cache_store_add(cache_store *s, checkpoint *parent, const sequence *from,
                            checkpoint_kind kind)
{
    file_label label = {.id = random_seed() | 1,
                        .used = s->requests,
                        .from = end_of(parent),
                        .to = sequence_position(from),
                        .kind = kind};
    size_t bytes = file_bytes(s, label.from, label.to, PART_CELLS) +
                   file_bytes(s, label.from, label.to, PART_CARRIED);
    if (parent)
        parent->pinned = true;
    checkpoint *c = make_room(s, bytes, label.to)
                        ? insert(s, parent, &label, sequence_tokens(from) + label.from)
                        : NULL;
    if (parent)
        parent->pinned = false;
    if (c && save_part(s, c, PART_CELLS, from) && save_part(s, c, PART_CARRIED, from))
        return c;
    prune(s);
    return NULL;
}

static void drop_dependants(cache_store *s, const checkpoint *damaged, part_kind part)
{
    for (int i = 0; i < s->count; i++) {
        checkpoint *c = s->all[i];
        c->marked = c == damaged || (part == PART_CELLS && c->parent && c->parent->marked);
    }
    cache_store_drop_marked(s);
}

bool cache_store_load(cache_store *s, checkpoint *c, part_kind part, sequence *into,
                      const int32_t *tokens)
{
    mapping file = {0};
    error fault;
    file_label label = label_of(c, part);
    const void *saved = c->parts[part].ram;
    if (!saved)
        saved = cache_file_map(s->files, &label, &file, &fault);
    bool ok =
        saved && (part != PART_CELLS || sequence_load_cells(into, c->from, c->to, saved, &fault));
    if (!ok) {
        complain(s, &fault, "reading part of a prompt again");
        drop_dependants(s, c, part);
    } else if (part == PART_CARRIED) {
        sequence_restore(into, tokens, c->to, saved);
    }
    file_unmap(&file);
    return ok;
}

/* ---- Opening and closing */

static checkpoint *find(const cache_store *s, uint64_t id)
{
    for (int i = s->count; i--;)
        if (s->all[i]->id == id)
            return s->all[i];
    return NULL;
}

static bool adopt(void *context, const file_label *label, const int32_t *tokens)
{
    cache_store *s = context;
    checkpoint *c = find(s, label->id), *parent = find(s, label->parent);
    if (label->part == PART_CELLS)
        c = !c && label->from == end_of(parent) ? insert(s, parent, label, tokens) : NULL;
    if (!c || c->parts[label->part].on_disk)
        return false;
    c->parts[label->part].on_disk = true;
    s->usage.disk = s->bytes += cache_file_bytes(s->engine, label);
    s->requests = MAX(s->requests, label->used);
    return true;
}

void cache_store_open(cache_store *s, const engine *e, const cache_config *config)
{
    s->engine = e;
    s->config = *config;
    if (!config->checkpoints || !config->disk_limit)
        return;
    error fault;
    s->writer = crew_new(1, &fault);
    s->files = s->writer ? cache_files_open(config->folder, e, &fault) : NULL;
    s->can_write = s->files && cache_files_scan(s->files, adopt, s, &fault);
    if (!s->can_write) {
        complain(s, &fault, "checkpoints stay in RAM");
        return;
    }
    prune(s);
    make_room(s, 0, INFINITY);
    cache_files_limit_strays(s->files, config->disk_limit - s->bytes);
}

void cache_store_close(cache_store *s)
{
    finish_writing(s);
    for (int i = s->count; i-- && s->can_write;)
        if (has_unwritten(s->all[i])) {
            start_writing(s, s->all[i]);
            finish_writing(s);
        }
    for (int i = 0; i < s->count; i++) {
        for (part_kind part = 0; part < PARTS; part++)
            leave_ram(s, s->all[i], part);
        free(s->all[i]);
    }
    crew_free(s->writer);
    cache_files_close(s->files);
}
