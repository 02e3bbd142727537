#include "pin_cap.h"

#include <assert.h>

static gpu_runtime real;
static size_t room;
static bool takes_files;
static struct {
    const void *start;
    size_t bytes;
} pins[4096];
static size_t n_pins;

static void note_pin(const void *start, size_t bytes)
{
    assert(n_pins < COUNT_OF(pins));
    pins[n_pins].start = start;
    pins[n_pins++].bytes = bytes;
    room -= bytes;
}

static void forget_pin(const void *start)
{
    size_t i = 0;
    while (i < n_pins && pins[i].start != start)
        i++;
    assert(i < n_pins);
    room += pins[i].bytes;
    pins[i] = pins[--n_pins];
}

bool pin_cap_holds(const void *byte)
{
    for (size_t i = 0; i < n_pins; i++)
        if ((uintptr_t)byte - (uintptr_t)pins[i].start < pins[i].bytes)
            return true;
    return false;
}

static void *capped_alloc(gpu *g, size_t bytes, bool shared)
{
    void *memory = shared && bytes > room ? NULL : real.alloc(g, bytes, shared);
    if (memory && shared)
        note_pin(memory, bytes);
    return memory;
}

static void capped_release(gpu *g, void *memory, bool shared)
{
    if (shared)
        forget_pin(memory);
    real.release(g, memory, shared);
}

static const uint8_t *capped_pin(gpu *g, const uint8_t *pages, size_t bytes, bool writable)
{
    bool allowed = bytes <= room && (writable || takes_files);
    const uint8_t *on_device = allowed ? real.pin(g, pages, bytes, writable) : NULL;
    if (on_device)
        note_pin(pages, bytes);
    return on_device;
}

static void capped_unpin(gpu *g, const uint8_t *pages)
{
    forget_pin(pages);
    real.unpin(g, pages);
}

void pin_cap_apply(gpu_runtime *runtime, size_t cap, bool pins_files)
{
    real = *runtime;
    room = cap;
    takes_files = pins_files;
    runtime->alloc = capped_alloc;
    runtime->release = capped_release;
    runtime->pin = capped_pin;
    runtime->unpin = capped_unpin;
}
