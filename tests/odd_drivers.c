/* odd_drivers.c - in `hearth-scripted`, the emulator behaves as the drivers of gaming PCs do:
 *
 *   TEST_PIN_KIB   it pins only so much, and no page of a file unless TEST_PINS_FILES is set
 *   TEST_LATE      every so many answers of the CPU come after a kernel has given up waiting
 *   TEST_CARDS     it is these cards, as in "cuda 8192;hip 16384 integrated;hip 12288 broken":
 *                  each has a module, its MiB and perhaps a trait. One may be a `screen`'s,
 *                  `shrinking` by 1 GiB after the plan, or an `arc`. Its memory may measure as
 *                  `slow` or `crawling`, and its link as `narrow`. One that is `frail` is lost
 *                  once the file TEST_LOSS exists
 *   TEST_WDDM      Windows' budgets, as "KIB_OF_VRAM KIB_PINNED"
 *   TEST_COMMIT    the MiB that are left of Windows' commit limit
 *   TEST_HELD      a file that always tells what the emulator holds: "BYTES PINS CONTEXTS"
 *   TEST_GAME      a file with the MiB of VRAM that another program holds, while it exists. If that
 *                  is all of it, the card does not open */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/machine.h"
#include "base/system.h"
#include "base/thread.h"
#include "cpu/experts.h"
#include "gpu/internal.h"
#include "stand_in/pin_cap.h"
#include "wrap.h"

enum { SHORT_TIMEOUT_NS = 2000000, LATE_MICROSECONDS = 30000, MOST_CARDS = 8, MOST_BLOCKS = 4096 };

typedef struct {
    char module[8], trait[16];
    size_t bytes;
} test_card;

static gpu_runtime emulator;
static struct {
    const gpu *handle;
    test_card card;
} opened[2 * MOST_CARDS];
static const uint8_t *vram_block; /* the latest that was allocated */

static long number(const char *variable)
{
    const char *text = getenv(variable);
    return text ? strtol(text, NULL, 10) : 0;
}

/* ---- Windows' limits */

WRAP(card_allowance, card_allowance_of, const char *pci_address)
{
    char *rest = getenv("TEST_WDDM");
    if (!rest)
        return __real_card_allowance_of(pci_address);
    size_t vram = strtoull(rest, &rest, 10) << 10;
    return (card_allowance){
        .vram_left = vram, .pinned = strtoull(rest, NULL, 10) << 10, .hardware_scheduling = "on"};
}

WRAP(size_t, commit_available, void)
{
    return number("TEST_COMMIT") ? (size_t)number("TEST_COMMIT") * MIB : __real_commit_available();
}

/* ---- What is held */

static struct {
    const void *memory;
    size_t bytes;
} blocks[MOST_BLOCKS];
static int n_blocks, n_pins;
static bool has_context; /* from opening a card until a close that resets it */

static void tell_held(void)
{
    FILE *out = getenv("TEST_HELD") ? fopen(getenv("TEST_HELD"), "wb") : NULL;
    if (!out)
        return;
    size_t bytes = 0;
    for (int i = 0; i < n_blocks; i++)
        bytes += blocks[i].bytes;
    fprintf(out, "%zu %d %d\n", bytes, n_pins, has_context);
    fclose(out);
}

static void *alloc(gpu *g, size_t bytes, bool shared)
{
    void *memory = emulator.alloc(g, bytes, shared);
    vram_block = shared ? vram_block : memory;
    if (n_blocks == MOST_BLOCKS)
        abort();
    blocks[n_blocks].memory = memory;
    blocks[n_blocks].bytes = bytes;
    n_blocks += memory != NULL;
    tell_held();
    return memory;
}

static void release(gpu *g, void *memory, bool shared)
{
    for (int i = n_blocks; i--;)
        if (blocks[i].memory == memory)
            blocks[i] = blocks[--n_blocks];
    emulator.release(g, memory, shared);
    tell_held();
}

static const uint8_t *pin(gpu *g, const uint8_t *pages, size_t bytes, bool writable)
{
    const uint8_t *on_device = emulator.pin(g, pages, bytes, writable);
    n_pins += on_device != NULL;
    tell_held();
    return on_device;
}

static void unpin(gpu *g, const uint8_t *pages)
{
    emulator.unpin(g, pages);
    n_pins--;
    tell_held();
}

/* With NULL, a free place. */
static int place_of(const gpu *g)
{
    int place = 0;
    while (opened[place].handle != g)
        place++;
    return place;
}

static bool has_trait(const gpu *g, const char *trait)
{
    return !strcmp(opened[place_of(g)].card.trait, trait);
}

static void close_card(gpu *g, bool resets)
{
    if (getenv("TEST_CARDS"))
        opened[place_of(g)].handle = NULL;
    emulator.close(g, resets);
    has_context &= !resets;
    tell_held();
}

/* ---- Cards */

static size_t game_bytes(void)
{
    char mib[32] = "";
    FILE *in = getenv("TEST_GAME") ? fopen(getenv("TEST_GAME"), "r") : NULL;
    if (!in)
        return 0;
    size_t bytes = fgets(mib, sizeof mib, in) ? strtoull(mib, NULL, 10) * MIB : 0;
    fclose(in);
    return bytes;
}

static int cards_of(const char *module, test_card cards[MOST_CARDS])
{
    int count = 0;
    for (const char *at = getenv("TEST_CARDS"); at && count < MOST_CARDS; at = strchr(at, ';')) {
        test_card *card = &cards[count];
        char *end;
        at += *at == ';';
        snprintf(card->module, sizeof card->module, "%.*s", (int)strcspn(at, " "), at);
        card->bytes = strtoull(at + strlen(card->module), &end, 10) * MIB;
        end += *end == ' ';
        snprintf(card->trait, sizeof card->trait, "%.*s", (int)strcspn(end, ";"), end);
        count += !strcmp(card->module, module);
    }
    return count;
}

static int list_cards(const char *module, gpu_listing *listed)
{
    test_card cards[MOST_CARDS];
    int count = cards_of(module, cards);
    for (int i = 0; i < count; i++)
        listed[i] = (gpu_listing){.name = "a test card",
                                  .vram_bytes = cards[i].bytes,
                                  .integrated = !strcmp(cards[i].trait, "integrated")};
    return count;
}

static gpu *open_card(const char *module, int index, gpu_facts *facts, char *why, size_t why_bytes)
{
    test_card cards[MOST_CARDS];
    cards_of(module, cards);
    const test_card *card = &cards[index];
    bool is_full = game_bytes() >= card->bytes, is_broken = !strcmp(card->trait, "broken");
    gpu *g = is_full || is_broken ? NULL : emulator.open(0, facts, why, why_bytes);
    int place = place_of(NULL);
    opened[place].handle = g;
    opened[place].card = *card;
    has_context |= g != NULL;
    snprintf(why, why_bytes, is_full ? "out of memory" : "it is broken");
    snprintf(facts->name, sizeof facts->name, "%s:%d", module, index);
    snprintf(facts->pci_address, sizeof facts->pci_address, "0000:0A:00.%d", index % 8);
    facts->has_watchdog = !strcmp(card->trait, "screen");
    if (!strcmp(card->trait, "arc"))
        snprintf(facts->architecture, sizeof facts->architecture, "xe2");
    return g;
}

#define MODULE(name)                                                                  \
    static int list_##name(gpu_listing *cards, char *why, size_t why_bytes)           \
    {                                                                                 \
        snprintf(why, why_bytes, "there is no card");                                 \
        return list_cards(#name, cards);                                              \
    }                                                                                 \
    static gpu *open_##name(int index, gpu_facts *facts, char *why, size_t why_bytes) \
    {                                                                                 \
        return open_card(#name, index, facts, why, why_bytes);                        \
    }

MODULE(cuda)
MODULE(hip)

static void memory(gpu *g, size_t *free_bytes, size_t *total_bytes)
{
    *total_bytes = opened[place_of(g)].card.bytes;
    *free_bytes = *total_bytes - game_bytes() - (vram_block && has_trait(g, "shrinking") ? GIB : 0);
}

static const char *fault(gpu *g)
{
    bool is_lost = has_trait(g, "frail") && file_exists(getenv("TEST_LOSS"));
    return is_lost ? "it has fallen off the bus" : emulator.fault(g);
}

WRAP(bool, gpu_test_rates, device *d, device_rates *rates, error *err)
{
    const gpu *g = ((gpu_device *)d)->card;
    if (!getenv("TEST_CARDS"))
        return __real_gpu_test_rates(d, rates, err);
    rates->memory = has_trait(g, "crawling") ? 1e11 : has_trait(g, "slow") ? 3e11 : 9e11;
    rates->pcie = has_trait(g, "narrow") ? 2e9 : 25e9;
    return true;
}

WRAP(bool, installed_path, const char *name, char path[PATH_BYTES], error *err)
{
    bool faked = !strcmp(name, "hearth-cuda.so") || !strcmp(name, "hearth-hip.so");
    return __real_installed_path(getenv("TEST_CARDS") && faked ? "hearth-emu.so" : name, path, err);
}

/* ---- Waits */

/* No kernel may be told to wait for long, and in a test of late answers none waits at all. */
static void launch(gpu *g, const gpu_launch *l)
{
    mail_wait *wait = l->kernel == KERNEL_join      ? &((join_args *)l->args)->wait
                      : l->kernel == KERNEL_collect ? &((collect_args *)l->args)->wait
                                                    : NULL;
    if (wait && wait->timeout_ns > 1000000000)
        abort();
    if (wait && number("TEST_LATE"))
        wait->timeout_ns = SHORT_TIMEOUT_NS;
    emulator.launch(g, l);
}

WRAP(void, cpu_experts_run, cpu_experts *e, const expert_job *jobs, int n_jobs, const float *x,
     int n_rows, int64_t *sums)
{
    static long calls;
    long every = number("TEST_LATE");
    if (every && ++calls % every == 0)
        thread_sleep(LATE_MICROSECONDS * 1e-6);
    __real_cpu_experts_run(e, jobs, n_jobs, x, n_rows, sums);
}

/* ---- Pins */

/* With a store, every copy on the side queue is from pinned RAM or to it. */
static void copy(gpu *g, device_queue queue, void *to, const void *from, size_t bytes)
{
    if (queue == QUEUE_SIDE && !pin_cap_holds(from) && !pin_cap_holds(to))
        abort();
    emulator.copy(g, queue, to, from, bytes);
}

WRAP(const void *, module_symbol, const char *name, const char *symbol, error *err)
{
    static gpu_runtime odd, cuda, hip;
    bool has_cards = getenv("TEST_CARDS"), is_cuda = !strcmp(name, "hearth-cuda");
    if (!odd.version) {
        const gpu_runtime *real =
            __real_module_symbol(has_cards ? "hearth-emu" : name, symbol, err);
        if (!real)
            return NULL;
        odd = emulator = *real;
        odd.launch = launch;
        odd.alloc = alloc;
        odd.release = release;
        odd.pin = pin;
        odd.unpin = unpin;
        odd.close = close_card;
        odd.memory = has_cards ? memory : odd.memory;
        odd.fault = has_cards ? fault : odd.fault;
        odd.copy = number("TEST_PIN_KIB") && !getenv("TEST_PINS_FILES") ? copy : odd.copy;
        if (number("TEST_PIN_KIB"))
            pin_cap_apply(&odd, (size_t)number("TEST_PIN_KIB") << 10, getenv("TEST_PINS_FILES"));
        cuda = hip = odd;
        cuda.list = list_cuda;
        cuda.open = open_cuda;
        hip.list = list_hip;
        hip.open = open_hip;
    }
    return !has_cards ? &odd : is_cuda ? &cuda : &hip;
}
