/* memory.c - the fake driver's VRAM and pinned RAM. All cards share one space of addresses. */
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "fake.h"

typedef struct {
    enum { VRAM, ALLOCATED, REGISTERED } kind;
    driver_context owner;
    uint8_t *start, *on_card;
    size_t bytes;
    void *allocation;
    bool writable;
} block;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static block blocks[4096];
static size_t n_blocks, pinned_bytes;

static bool overlap(const uint8_t *a, size_t a_bytes, const void *b, size_t b_bytes)
{
    return (uintptr_t)a < (uintptr_t)b + b_bytes && (uintptr_t)b < (uintptr_t)a + a_bytes;
}

/* The first block that holds any of these bytes, at either address. It has none if there is none.
 */
static block find(const void *start, size_t bytes)
{
    block found = {0};
    pthread_mutex_lock(&lock);
    for (const block *b = blocks; b < blocks + n_blocks && !found.bytes; b++)
        if (overlap(b->start, b->bytes, start, bytes) ||
            overlap(b->on_card, b->bytes, start, bytes))
            found = *b;
    pthread_mutex_unlock(&lock);
    return found;
}

static void add(block b)
{
    b.owner = current_context();
    b.owner->objects++;
    b.owner->vram_used += b.kind == VRAM ? b.bytes : 0;
    pthread_mutex_lock(&lock);
    require(n_blocks < COUNT_OF(blocks), "too many blocks");
    blocks[n_blocks++] = b;
    pinned_bytes += b.kind == VRAM ? 0 : b.bytes;
    pthread_mutex_unlock(&lock);
}

static block take_out(const void *start, unsigned kind)
{
    finish_all(current_context());
    block b = find(start, 1);
    require(b.bytes && b.start == start && b.kind == kind, "freeing what was not allocated so");
    require(b.owner == current_context(), "freeing another context's memory");
    b.owner->objects--;
    b.owner->vram_used -= kind == VRAM ? b.bytes : 0;
    pthread_mutex_lock(&lock);
    for (size_t i = n_blocks; i--;)
        if (blocks[i].start == start)
            blocks[i] = blocks[--n_blocks];
    pinned_bytes -= kind == VRAM ? 0 : b.bytes;
    pthread_mutex_unlock(&lock);
    return b;
}

static bool may_pin(size_t bytes)
{
    pthread_mutex_lock(&lock);
    size_t total = pinned_bytes + bytes;
    pthread_mutex_unlock(&lock);
    return (double)total <= 1024 * setting("FAKE_PIN_KIB", INFINITY);
}

address_kind kind_of(const void *start, size_t bytes)
{
    block b = find(start, bytes);
    if (!b.bytes)
        return PAGEABLE;
    bool is_first = overlap(b.start, b.bytes, start, bytes);
    size_t at = (uintptr_t)start - (uintptr_t)(is_first ? b.start : b.on_card);
    require(at < b.bytes && bytes <= b.bytes - at, "a range crosses the edge of a block");
    if (b.kind == VRAM)
        return b.owner == current_context() ? OWN_VRAM : OTHERS_VRAM;
    return is_first ? PINNED : SECOND_ADDRESS;
}

static block allocate(unsigned kind, size_t bytes)
{
    enum { ALIGNMENT = 256 };
    uint8_t *allocation = malloc(bytes + ALIGNMENT);
    require(bytes && allocation, "an allocation of nothing, or of too much");
    uint8_t *start = allocation + ALIGNMENT - (uintptr_t)allocation % ALIGNMENT;
    memset(start, 0xff, MIN(bytes, MIB)); /* a driver promises no zeros */
    block b = {
        .kind = kind, .start = start, .on_card = start, .bytes = bytes, .allocation = allocation};
    add(b);
    return b;
}

driver_status cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes)
{
    ENTER();
    *total_bytes = card_bytes(current_context()->card);
    *free_bytes = *total_bytes - current_context()->vram_used;
    return 0;
}

driver_status cuMemAlloc_v2(card_address *memory, size_t bytes)
{
    ENTER();
    if (bytes > card_bytes(current_context()->card) - current_context()->vram_used)
        return STATUS_NO_MEMORY;
    *memory = (card_address)allocate(VRAM, bytes).start;
    return 0;
}

driver_status cuMemFree_v2(card_address memory)
{
    free(take_out(memory, VRAM).allocation);
    return 0;
}

driver_status cuMemHostAlloc(void **memory, size_t bytes, unsigned flags)
{
    ENTER();
    require(flags == (HOST_ALLOC_PORTABLE | HOST_ALLOC_MAPPED), "RAM that not every card can use");
    if (!may_pin(bytes))
        return STATUS_NO_MEMORY;
    *memory = allocate(ALLOCATED, bytes).start;
    return 0;
}

driver_status cuMemFreeHost(void *memory)
{
    free(take_out(memory, ALLOCATED).allocation);
    return 0;
}

driver_status cuMemHostRegister_v2(void *pages, size_t bytes, unsigned flags)
{
    ENTER();
    bool writable = !(flags & REGISTER_READ_ONLY);
    require(COVERS(flags, REGISTER_PORTABLE | REGISTER_MAPPED), "RAM that not every card can use");
    if (find(pages, bytes).bytes)
        return STATUS_REGISTERED;
    if (!writable && getenv("FAKE_PIN_KIB"))
        return STATUS_NOT_SUPPORTED;
    if (!may_pin(bytes))
        return STATUS_NO_MEMORY;
    add((block){.kind = REGISTERED,
                .start = pages,
                .on_card = second_address_open(pages, bytes, writable),
                .bytes = bytes,
                .writable = writable});
    return 0;
}

driver_status cuMemHostUnregister(void *pages)
{
    block b = take_out(pages, REGISTERED);
    second_address_close(b.on_card, b.start, b.bytes, b.writable);
    return 0;
}

driver_status cuMemHostGetDevicePointer_v2(card_address *on_card, void *pages, unsigned flags)
{
    ENTER();
    if (flags || kind_of(pages, 1) != PINNED)
        return STATUS_INVALID_VALUE;
    block b = find(pages, 1);
    *on_card = (card_address)b.on_card + ((uint8_t *)pages - b.start);
    return 0;
}
