/* checkpoint_store.c - two limits decide what stays.
 *
 * All parts together fit the disk's limit, or RAM's if there is no disk: beyond that, the carried
 * state that is worth least goes. The parts in RAM fit RAM's limit: beyond that, those that were
 * used longest ago stay on disk only.
 *
 * A conversation is written once it has been quiet for a while, so that an agent's loop does not
 * wear the disk with states that the next turn makes needless.
 *
 * While writes fail, new checkpoints compete for RAM among themselves, and no file goes for their
 * sake. A write is tried again now and then. */
#include "scheduler/checkpoint_store.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/disk.h"
#include "base/system.h"

static const double QUIET_SECONDS = 10, POLL_SECONDS = 0.05, RETRY_SECONDS = 30;

enum { HOUR_SECONDS = 3600 };

/* Few requests go back to a checkpoint that their conversation has passed. */
static const double PASSED_SHARE = 0.125;

static file_label label_of(const checkpoint *c, part_kind part)
{
    return (file_label){c->id, c->parent ? c->parent->id : 0, c->used, c->from, c->to, c->kind,
                        part};
}

static size_t file_bytes(const checkpoint_store *s, int from, int to, part_kind part)
{
    return checkpoint_file_bytes(&s->form, &(file_label){.from = from, .to = to, .part = part});
}

static size_t bytes_of(const checkpoint_store *s, const checkpoint *c, part_kind part)
{
    return file_bytes(s, c->from, c->to, part);
}

static void complain(const checkpoint_store *s, error *fault, const char *consequence)
{
    error_prepend(fault, "%s", consequence);
    s->config.log(fault->text);
}

/* ---- The tree */

static checkpoint *insert(checkpoint_store *s, checkpoint *parent, const file_label *label,
                          const int32_t *keys)
{
    size_t bytes = (size_t)(label->to - label->from) * sizeof *keys;
    checkpoint *c = s->count < MAX_CHECKPOINTS ? malloc(sizeof *c + bytes) : NULL;
    if (!c)
        return NULL;
    *c = (checkpoint){.parent = parent,
                      .from = label->from,
                      .to = label->to,
                      .kind = (checkpoint_kind)label->kind,
                      .id = label->id,
                      .used = label->used,
                      .touched = clock_seconds(),
                      .last_use = time(NULL)};
    memcpy(c->keys, keys, bytes);
    if (parent)
        parent->children++;
    return s->all[s->count++] = c;
}

static void leave_ram(checkpoint_store *s, checkpoint *c, part_kind part)
{
    if (c->parts[part].ram)
        s->usage.ram -= bytes_of(s, c, part);
    pages_free(c->parts[part].ram, bytes_of(s, c, part));
    c->parts[part].ram = NULL;
}

static void remove_part(checkpoint_store *s, checkpoint *c, part_kind part)
{
    if (c->parts[part].ram || c->parts[part].on_disk)
        s->bytes -= bytes_of(s, c, part);
    leave_ram(s, c, part);
    if (c->parts[part].on_disk) {
        file_label label = label_of(c, part);
        checkpoint_file_remove(s->files, &label);
        s->usage.disk -= bytes_of(s, c, part);
    }
    c->parts[part].on_disk = false;
}

/* Removes the checkpoints that lead to no carried state. Children go before their parents. */
static void prune(checkpoint_store *s)
{
    for (int i = s->count; i--;) {
        checkpoint *c = s->all[i];
        if (can_resume(c) || c->children || must_stay(c))
            continue;
        remove_part(s, c, PART_CELLS);
        for (int seq_id = 0; seq_id < MAX_STEP_TOKENS; seq_id++)
            if (s->bases[seq_id] == c)
                s->bases[seq_id] = c->parent;
        if (c->parent)
            c->parent->children--;
        free(c);
        memmove(s->all + i, s->all + i + 1, (size_t)(--s->count - i) * sizeof(checkpoint *));
    }
}

void checkpoint_store_drop(checkpoint_store *s, checkpoint *c)
{
    remove_part(s, c, PART_RECURRENT);
    prune(s);
}

void checkpoint_store_use(checkpoint_store *s, checkpoint *last)
{
    time_t now = time(NULL);
    for (checkpoint *c = last; c; c = c->parent) {
        c->used = s->requests;
        if (now < c->last_use + HOUR_SECONDS)
            continue;
        c->last_use = now;
        for (part_kind part = 0; part < PARTS; part++) {
            file_label label = label_of(c, part);
            if (c->parts[part].on_disk)
                checkpoint_file_touch(s->files, &label);
        }
    }
}

/* ---- Writing */

/* Strays get what the store's own files leave of the disk's limit, or will once written. */
static void limit_strays(checkpoint_store *s)
{
    size_t own = s->can_write ? s->bytes : s->usage.disk;
    checkpoint_files_limit_strays(s->files, s->config.disk_limit - MIN(own, s->config.disk_limit));
}

static void write_files(void *context)
{
    checkpoint_store *s = context;
    disk_survive_size_limit();
    for (; s->n_written < s->n_orders; s->n_written++) {
        const file_order *o = &s->orders[s->n_orders - 1 - s->n_written];
        if (!checkpoint_file_write(s->files, &o->label, o->source->keys,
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
    return is_unwritten(c, PART_CELLS) || is_unwritten(c, PART_RECURRENT);
}

/* Hands the writer a checkpoint and its ancestors. It starts with the last order, so whatever a
 * file depends on is there before it. */
static void start_writing(checkpoint_store *s, checkpoint *last)
{
    for (checkpoint *c = last; c; c = c->parent)
        for (part_kind part = PARTS; part--;)
            if (is_unwritten(c, part)) {
                s->orders[s->n_orders++] = (file_order){label_of(c, part), c};
                c->writing = true;
            }
    limit_strays(s);
    s->queued_task = (queued_task){.run = write_files, .context = s};
    work_queue_add(s->writer, &s->queued_task);
}

static void finish_writing(checkpoint_store *s)
{
    if (!s->n_orders)
        return;
    work_queue_wait(s->writer);
    for (int i = 0; i < s->n_orders; i++) {
        const file_order *o = &s->orders[s->n_orders - 1 - i];
        o->source->writing = false;
        if (i < s->n_written) {
            o->source->parts[o->label.part].on_disk = true;
            s->usage.disk += checkpoint_file_bytes(&s->form, &o->label);
        }
    }
    bool wrote = s->n_written == s->n_orders;
    if (!wrote && s->can_write)
        complain(s, &s->write_fault, "new checkpoints stay in RAM");
    if (wrote && !s->can_write)
        s->config.log("checkpoints are written to the disk again");
    s->can_write = wrote;
    s->next_try = wrote ? 0 : clock_seconds() + RETRY_SECONDS;
    s->n_orders = s->n_written = 0;
    s->written = false;
}

void checkpoint_store_drop_marked(checkpoint_store *s)
{
    finish_writing(s);
    for (int i = 0; i < s->count; i++)
        if (s->all[i]->marked)
            remove_part(s, s->all[i], PART_RECURRENT);
    prune(s);
}

/* Starts a write if one is due. Returns when to look again. */
static double write_quietest(checkpoint_store *s)
{
    double now = clock_seconds();
    if (s->n_orders)
        return now + POLL_SECONDS;
    if (!s->files || s->usage.disk == s->bytes)
        return INFINITY;
    if (now < s->next_try)
        return s->next_try;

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
static double worth(const checkpoint_store *s, const checkpoint *c)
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

static bool drop_least(checkpoint_store *s, double below)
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
        bool may_go = s->can_write ? can_resume(c) : is_unwritten(c, PART_RECURRENT);
        if (may_go && !must_stay(c) && worth(s, c) < below) {
            least = c;
            below = worth(s, c);
        }
    }
    if (least)
        checkpoint_store_drop(s, least);
    return least;
}

static bool can_leave_ram(const checkpoint_store *s, const checkpoint *c)
{
    return (c->parts[PART_CELLS].ram || c->parts[PART_RECURRENT].ram) &&
           (s->can_write || !has_unwritten(c));
}

static bool move_to_disk(checkpoint_store *s)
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

/* RAM comes first, since a write that fails there saves files from going in vain. */
static bool make_room(checkpoint_store *s, size_t bytes, double for_worth)
{
    size_t capacity = s->files ? s->config.disk_limit : s->config.ram_limit;
    if (bytes > MIN(capacity, s->config.ram_limit))
        return false;
    while (s->usage.ram + bytes > s->config.ram_limit)
        if (!move_to_disk(s) && !drop_least(s, for_worth))
            return false;
    while ((s->can_write && s->bytes + bytes > capacity) || s->count == MAX_CHECKPOINTS)
        if (!drop_least(s, for_worth))
            return false;
    return true;
}

/* After a start, or once writes succeed again, the files may exceed the limit. */
static void fit_disk(checkpoint_store *s)
{
    make_room(s, 0, INFINITY);
    limit_strays(s);
}

/* The calendar decides, and runs on while the machine sleeps, so this looks at least every hour. */
static void expire(checkpoint_store *s)
{
    time_t now = time(NULL), next = now + HOUR_SECONDS;
    bool any = false;
    for (int i = 0; i < s->count; i++) {
        checkpoint *c = s->all[i];
        time_t end = c->last_use + CACHE_LIFE_SECONDS;
        any |= c->marked = end <= now;
        next = c->marked ? next : MIN(next, end);
    }
    if (any)
        checkpoint_store_drop_marked(s);
    if (s->files)
        limit_strays(s);
    s->next_expiry = clock_seconds() + (double)(next - now);
}

double checkpoint_store_tend(checkpoint_store *s)
{
    if (s->written) {
        finish_writing(s);
        fit_disk(s);
    }
    if (clock_seconds() >= s->next_expiry)
        expire(s);
    return fmin(write_quietest(s), s->next_expiry);
}

/* ---- Saving and loading */

static bool save_part(checkpoint_store *s, checkpoint *c, part_kind part, const sequence *from)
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
        sequence_save_recurrent(from, ram);
    return true;
}

/* A copy from a lost device gives no error of its own, and any bytes. */
static bool save_parts(checkpoint_store *s, checkpoint *c, const sequence *from)
{
    if (save_part(s, c, PART_CELLS, from) && save_part(s, c, PART_RECURRENT, from) &&
        engine_check(s->engine, &(error){0}))
        return true;
    remove_part(s, c, PART_RECURRENT);
    return false;
}

checkpoint *checkpoint_store_add(checkpoint_store *s, checkpoint *parent, const sequence *from,
                                 checkpoint_kind kind)
{
    file_label label = {.id = random_seed() | 1,
                        .used = s->requests,
                        .from = end_of(parent),
                        .to = sequence_position(from),
                        .kind = kind};
    size_t bytes = file_bytes(s, label.from, label.to, PART_CELLS) +
                   file_bytes(s, label.from, label.to, PART_RECURRENT);
    if (parent)
        parent->pinned = true;
    checkpoint *c = make_room(s, bytes, label.to)
                        ? insert(s, parent, &label, sequence_keys(from) + label.from)
                        : NULL;
    if (parent)
        parent->pinned = false;
    if (c && save_parts(s, c, from))
        return c;
    prune(s);
    return NULL;
}

static void drop_dependants(checkpoint_store *s, const checkpoint *damaged, part_kind part)
{
    for (int i = 0; i < s->count; i++) {
        checkpoint *c = s->all[i];
        c->marked = c == damaged || (part == PART_CELLS && c->parent && c->parent->marked);
    }
    checkpoint_store_drop_marked(s);
}

/* A part that is in RAM has only the label and the payload of its read. */
typedef struct {
    checkpoint *source;
    bool from_disk;
    file_read read;
} part_load;

/* The cells from the earliest on, and then the carried state. */
static void start_loads(checkpoint_store *s, checkpoint *last, part_load *loads, int count)
{
    loads[count - 1].source = last;
    for (int i = count - 1; i--; last = last->parent)
        loads[i].source = last;
    for (part_load *l = loads; l < loads + count; l++) {
        part_kind part = l == loads + count - 1 ? PART_RECURRENT : PART_CELLS;
        l->read.label = label_of(l->source, part);
        l->read.payload = l->source->parts[part].ram;
        l->from_disk = !l->read.payload;
        if (l->from_disk)
            checkpoint_read_start(s->files, &l->read);
    }
}

static void put_part(const part_load *l, checkpoint **base, sequence *into, engine_prompt prompt)
{
    checkpoint *c = l->source;
    if (l->read.label.part == PART_RECURRENT)
        sequence_restore(into, prompt, c->to, l->read.payload);
    else
        sequence_load_cells(into, c->from, c->to, l->read.payload);
    *base = c;
}

/* The files are read while the sequence takes its pages, since pinning those is as slow. */
load_result checkpoint_store_load(checkpoint_store *s, checkpoint *last, checkpoint **base,
                                  sequence *into, engine_prompt prompt)
{
    int count = 1;
    for (const checkpoint *c = last; c != *base; c = c->parent)
        count++;
    arena memory = {0};
    error fault;
    part_load *loads = ARENA_NEW(&memory, part_load, (size_t)count, &fault), *failed = NULL;
    if (loads)
        start_loads(s, last, loads, count);
    load_result result = loads && sequence_make_room(into, last->to, &fault) ? LOADED : LOAD_FAILED;
    for (part_load *l = loads; loads && l < loads + count; l++) {
        if (l->from_disk)
            checkpoint_read_await(&l->read);
        if (result == LOADED && (result = l->read.result) != LOADED)
            failed = l;
        if (result == LOADED)
            put_part(l, base, into, prompt);
        if (l->from_disk)
            checkpoint_read_end(&l->read);
    }
    if (result != LOADED)
        complain(s, failed ? &failed->read.fault : &fault, "reading part of a prompt again");
    if (failed && result == LOAD_DAMAGED)
        drop_dependants(s, failed->source, (part_kind)failed->read.label.part);
    arena_free(&memory);
    return result;
}

/* ---- Opening and closing */

static checkpoint *find(const checkpoint_store *s, uint64_t id)
{
    for (int i = s->count; i--;)
        if (s->all[i]->id == id)
            return s->all[i];
    return NULL;
}

static bool adopt(void *context, const file_label *label, const int32_t *keys, time_t last_use)
{
    checkpoint_store *s = context;
    checkpoint *c = find(s, label->id), *parent = find(s, label->parent);
    if (label->part == PART_CELLS)
        c = !c && label->from == end_of(parent) ? insert(s, parent, label, keys) : NULL;
    if (!c || c->parts[label->part].on_disk)
        return false;
    c->parts[label->part].on_disk = true;
    c->last_use = MIN(c->last_use, last_use);
    s->usage.disk = s->bytes += checkpoint_file_bytes(&s->form, label);
    s->requests = MAX(s->requests, label->used);
    return true;
}

static void tell_of_unusable(const checkpoint_store *s)
{
    error line;
    size_t strays = checkpoint_files_stray_bytes(s->files);
    if (strays) {
        error_write(&line,
                    "%zu MiB of saved conversations cannot be used: they were computed from other "
                    "model files, on another device, with other options or by a hearth with other "
                    "numerics",
                    DIV_UP(strays, MIB));
        s->config.log(line.text);
    }
    int longest = 0, context = engine_plan(s->engine)->context;
    for (int i = 0; i < s->count; i++)
        longest = MAX(longest, s->all[i]->to);
    if (longest > context) {
        error_write(&line,
                    "a saved conversation of %d tokens is kept, but cannot be used beyond the "
                    "context of %d",
                    longest, context);
        s->config.log(line.text);
    }
}

void checkpoint_store_open(checkpoint_store *s, engine *e, const prefix_cache_config *config)
{
    s->engine = e;
    s->form = checkpoint_form_of(e);
    s->config = *config;
    if (!config->checkpoints || !config->disk_limit)
        return;
    error fault;
    s->writer = work_queue_new(1, &fault);
    s->files = s->writer ? checkpoint_files_open(config->folder, &s->form, &fault) : NULL;
    s->can_write = s->files && checkpoint_files_scan(s->files, adopt, s, &fault);
    if (!s->can_write) {
        complain(s, &fault, "checkpoints stay in RAM");
        checkpoint_files_close(s->files);
        s->files = NULL;
        return;
    }
    prune(s);
    fit_disk(s);
    tell_of_unusable(s);
}

/* Up to the first failure, whatever became of earlier writes. */
static void write_the_rest(checkpoint_store *s)
{
    finish_writing(s);
    for (int i = s->count; i--;)
        if (has_unwritten(s->all[i])) {
            start_writing(s, s->all[i]);
            finish_writing(s);
            if (!s->can_write)
                return;
        }
    fit_disk(s);
}

void checkpoint_store_close(checkpoint_store *s)
{
    if (s->files)
        write_the_rest(s);
    for (int i = 0; i < s->count; i++) {
        for (part_kind part = 0; part < PARTS; part++)
            leave_ram(s, s->all[i], part);
        free(s->all[i]);
    }
    work_queue_free(s->writer);
    checkpoint_files_close(s->files);
}
