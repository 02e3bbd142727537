#include "gpu/find.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"

const char *const card_modules[CARD_MODULES] = {"cuda", "hip", "sycl"};

/* The build lists the runtimes that it has put into the program itself, as BUILT_IN(cuda). */
static const gpu_runtime *built_in(const char *kind)
{
#define BUILT_IN(name)                       \
    extern const gpu_runtime name##_runtime; \
    if (!strcmp(kind, #name))                \
        return &name##_runtime;
#include "built_in.inc"
    (void)kind;
    return NULL;
}

static bool module_exists(const char *kind)
{
    char file[64], path[PATH_BYTES];
    snprintf(file, sizeof file, "hearth-%s%s", kind, MODULE_SUFFIX);
    return built_in(kind) || installed_path(file, path, &(error){0});
}

static const gpu_runtime *load_module(const char *kind, error *err)
{
    if (built_in(kind))
        return built_in(kind);
    char module[64];
    snprintf(module, sizeof module, "hearth-%s", kind);
    const gpu_runtime *runtime = module_symbol(module, "hearth_gpu_runtime", err);
    if (!runtime || runtime->version == GPU_RUNTIME_VERSION)
        return runtime;
    error_write(err, "%s%s is from another version of hearth", module, MODULE_SUFFIX);
    return NULL;
}

static int list_module(const char *kind, found_card *cards, error *err)
{
    gpu_listing listed[MODULE_MAX_CARDS];
    char why[256];
    const gpu_runtime *runtime = load_module(kind, err);
    int count = runtime ? runtime->list(listed, why, sizeof why) : 0;
    if (runtime && !count)
        error_write(err, "%s", why);
    if (!count)
        error_prepend(err, "device %s", kind);
    for (int i = 0; i < count; i++) {
        cards[i] = (found_card){.runtime = runtime, .index = i, .about = listed[i]};
        snprintf(cards[i].id, sizeof cards[i].id, "%.8s:%d", kind, i);
    }
    return count;
}

/* A module that this build lacks is no news. The error has each other's reason. */
static int list_all(found_card *cards, error *err)
{
    int count = 0, asked = 0;
    error_write(err, "this build has no module for one");
    for (int i = 0; i < CARD_MODULES; i++) {
        error earlier = *err, why = {0};
        if (!module_exists(card_modules[i]))
            continue;
        count += list_module(card_modules[i], cards + count, &why);
        *err = why;
        if (asked++)
            error_write(err, "%s; %s", earlier.text, why.text);
    }
    return count;
}

static int keep_only(const char *id, found_card *cards, int count, error *err)
{
    for (int i = 0; i < count; i++)
        if (!strcmp(cards[i].id, id)) {
            cards[0] = cards[i];
            return 1;
        }
    const found_card *last = cards;
    for (const found_card *card = cards; card < cards + count; card++)
        last = card->runtime == last->runtime && card->index > last->index ? card : last;
    error_write(err, "there is no card %s; the last is %s, %s", id, last->id, last->about.name);
    return 0;
}

static int best_first(const void *first, const void *second)
{
    const found_card *a = first, *b = second;
    if (a->about.integrated != b->about.integrated)
        return a->about.integrated ? 1 : -1;
    if (a->about.vram_bytes != b->about.vram_bytes)
        return a->about.vram_bytes < b->about.vram_bytes ? 1 : -1;
    return strcmp(a->id, b->id);
}

/* Any number of emulators can run at once. */
static int repeat_emulator(const char *kind, found_card *cards)
{
    for (int i = 1; i < MODULE_MAX_CARDS; i++) {
        cards[i] = cards[0];
        snprintf(cards[i].id, sizeof cards[i].id, "%.8s:%d", kind, i);
    }
    return MODULE_MAX_CARDS;
}

static int list_kind(const char *kind, found_card *cards, error *err)
{
    int count = strcmp(kind, "auto") ? list_module(kind, cards, err) : list_all(cards, err);
    qsort(cards, (size_t)count, sizeof *cards, best_first);
    return count;
}

static int find(const char *wanted, bool several, found_card cards[MAX_CARDS], error *err)
{
    char kind[16], id[sizeof cards->id];
    bool is_number = !wanted[strspn(wanted, "0123456789")], is_one = strchr(wanted, ':');
    snprintf(kind, sizeof kind, "%.*s", (int)strcspn(wanted, ":"), wanted);
    int count = list_kind(is_number ? "auto" : kind, cards, err);
    if (count && !strncmp(kind, "emu", 3) && (several || is_one))
        count = repeat_emulator(kind, cards);
    if (!count || !is_number)
        return count && is_one ? keep_only(wanted, cards, count, err) : count;
    snprintf(id, sizeof id, "%.*s:%s", (int)strcspn(cards->id, ":"), cards->id, wanted);
    return keep_only(id, cards, count, err);
}

int cards_find(const char *wanted, found_card cards[MAX_CARDS], error *err)
{
    return find(wanted, false, cards, err);
}

int cards_find_several(const char *wanted, found_card cards[MAX_CARDS], error *err)
{
    return find(wanted, true, cards, err);
}
