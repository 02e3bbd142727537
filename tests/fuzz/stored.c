/* The files that hearth keeps: a saved run, tuned settings, a config, the prompt cache's folder,
 * an expert profile and a pack. Checksums would stop every input at the door, so here they all
 * match. */
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "bench/saved_run.h"
#include "experts/pack.h"
#include "experts/profile.h"
#include "fuzz.h"
#include "instance/config.h"
#include "instance/tuning.h"
#include "scheduler/checkpoint_files.h"
#include "scheduler/prefix_cache.h"

enum { SAVED_RUN, TUNING, CONFIG, CHECKPOINTS, PROFILE, PACK, KINDS };

/* NOLINTBEGIN(bugprone-reserved-identifier) */
typeof(XXH3_64bits) __wrap_XXH3_64bits;
typeof(XXH3_64bits_withSeed) __wrap_XXH3_64bits_withSeed;

XXH64_hash_t __wrap_XXH3_64bits(const void *bytes, size_t length)
{
    (void)bytes, (void)length;
    return 0;
}

XXH64_hash_t __wrap_XXH3_64bits_withSeed(const void *bytes, size_t length, XXH64_hash_t seed)
{
    (void)bytes, (void)length, (void)seed;
    return 0;
}
/* NOLINTEND(bugprone-reserved-identifier) */

static void read_run(const char *path)
{
    enum { VOCABULARY = 16, TOKENS = 3 };
    static const float logits[VOCABULARY];
    run_reader r = {0};
    if (explained(run_reader_open(&r, path, (run_subject){VOCABULARY, 0, TOKENS, 0}, &err)))
        for (int position = 1; position < TOKENS; position++)
            prediction_divergence(run_reader_next(&r), &(prediction){0}, logits);
    run_reader_close(&r);
}

static void read_tuning(const char *path)
{
    tuning t;
    options o;
    options_start(&o, CMD_RUN);
    if (explained(tuning_read(&t, path, &err)))
        REQUIRE(tuning_apply(&t, &o, &err));
    options_free(&o);
}

static void read_config(const char *path)
{
    options o;
    explained(options_gather(&o, CMD_SERVE, 2, (char *[]){"--config", (char *)path}, &err));
    options_free(&o);
    REQUIRE(!clearenv() && !setenv("HOME", scratch_path(""), 1)); /* forget the config's */
}

/* ---- Experts */

static void read_profile(const char *path)
{
    enum { SLOTS = 20 };
    arena memory = {0};
    expert_cache c;
    expert_move moves[SLOTS];
    REQUIRE(expert_cache_start(&c, tiny_model(), GIB, SLOTS, &memory, &err));
    if (explained(profile_load(&c, path, &err))) {
        expert_cache_deal_hottest(&c, moves);
        for (int slot = 0; slot < c.n_slots; slot++)
            REQUIRE(c.slots[slot].expert == NOWHERE || c.slot_of[c.slots[slot].expert] == slot);
    }
    arena_free(&memory);
}

/* The input changes the start of a true pack by exclusive or, and the pack lacks `cut` bytes. */
static void read_pack(slice changes, size_t cut)
{
    static buffer whole;
    const model *m = tiny_model();
    REQUIRE(!setenv("XDG_CACHE_HOME", scratch_path("cache"), 1)); /* for its receipt */
    if (!whole.length)
        REQUIRE(pack_write(m, scratch_path("pack"), NULL, &err) &&
                file_read_text(scratch_path("pack"), GIB, &whole, &err));
    char head[64];
    for (size_t i = 0; i < sizeof head; i++)
        head[i] = whole.data[i] ^ (i < changes.length ? changes.data[i] : 0);
    const char *path = scratch_write("file", (slice){head, sizeof head}, whole.length - cut);
    expert_pack p;
    if (!explained(pack_open(&p, m, path, NULL, &err)))
        return;
    int layer = m->shape.layers - 1, last = m->experts[layer].count - 1;
    size_t start = p.starts[layer] + (size_t)last * pack_record_bytes(&m->experts[layer]);
    REQUIRE(!cut && pack_record_is_whole(&p, m, layer, last, (const uint8_t *)whole.data + start));
    pack_close(&p);
}

/* ---- Checkpoints */

typedef struct {
    char magic[8];
    uint64_t version, identity;
    file_label label;
    uint64_t sums[2];
} file_header; /* as in scheduler/checkpoint_files.c */

static void ignore_line(const char *line)
{
    (void)line;
}

/* The input is headers. Zeros, which are also the prompt's tokens, fill each file to the size that
 * its label asks for. */
static void write_checkpoints(const engine *e, slice input)
{
    file_header h;
    checkpoint_form form = checkpoint_form_of(e);
    for (size_t at = 0; at + sizeof h <= input.length && at < 16 * sizeof h; at += sizeof h) {
        char name[64];
        memcpy(&h, input.data + at, sizeof h);
        const file_label *l = &h.label;
        snprintf(name, sizeof name, "prompts/%016llx-%s.checkpoint", (unsigned long long)l->id,
                 l->part == PART_CELLS ? "cells" : "carried");
        bool fits = 0 <= l->from && l->from <= l->to && l->to <= TINY_CONTEXT;
        scratch_write(name, (slice){input.data + at, sizeof h},
                      fits ? checkpoint_file_bytes(&form, l) : 0);
    }
}

static void empty_folder(const char *folder)
{
    arena memory = {0};
    char **paths;
    int count;
    REQUIRE(folder_create(folder, &err) && folder_list(folder, "", &memory, &paths, &count, &err));
    for (int i = 0; i < count; i++)
        file_remove(paths[i]);
    arena_free(&memory);
}

static void resume_from(slice input)
{
    enum { LENGTH = TINY_CONTEXT - 4 };
    static const int32_t prompt[LENGTH];
    static engine *e;
    if (!e)
        REQUIRE((e = small_engine(tiny_model(), tiny_tokenizer())) && engine_load(e, &err));
    empty_folder(scratch_path("prompts"));
    write_checkpoints(e, input);

    prefix_cache_config config = {4, 4 * MIB, 4 * MIB, scratch_path("prompts"), ignore_line};
    sequence *s = sequence_new(e, &err);
    prefix_cache *c = s ? prefix_cache_new(e, &s, &config, &err) : NULL;
    REQUIRE(c && prefix_cache_usage(c).disk <= config.disk_limit);
    resumption r = prefix_cache_resume(c, 1, (engine_prompt){.tokens = prompt, .length = LENGTH});
    REQUIRE(r.position >= 0 && r.position < LENGTH && sequence_position(s) == r.position);
    prefix_cache_discard(c, 0, 0);
    prefix_cache_free(c);
    sequence_free(s);
}

void fuzz_one(unsigned switches, slice input)
{
    static void (*const readers[])(const char *path) = {[SAVED_RUN] = read_run,
                                                        [TUNING] = read_tuning,
                                                        [CONFIG] = read_config,
                                                        [PROFILE] = read_profile};
    if (switches % KINDS == CHECKPOINTS)
        resume_from(input);
    else if (switches % KINDS == PACK)
        read_pack(input, switches / KINDS);
    else
        readers[switches % KINDS](scratch_write("file", input, 0));
}
