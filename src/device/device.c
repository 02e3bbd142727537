#include "device/device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool devices_share_a_driver(const device_facts *a, const device_facts *b)
{
    return !strncmp(a->id, b->id, strcspn(a->id, ":") + 1);
}

size_t device_vram_left(device *d)
{
    enum { DRIVER_STEP = 2 << 20 };
    size_t left = d->about.vram_budget - MIN(d->about.vram_held, d->about.vram_budget);
    left =
        MIN(left, d->card->spare_vram(d)); /* the driver or another program may have taken more */
    return MAX(left / DRIVER_STEP * DRIVER_STEP, (size_t)OVERREAD) - OVERREAD;
}

bool device_hold(device *d, held_block block)
{
    held_block *node = malloc(sizeof *node);
    if (!node)
        return false;
    *node = block;
    node->older = d->held;
    d->held = node;
    return true;
}

held_block device_let_go(device *d, const void *memory)
{
    held_block **link = &d->held;
    while ((*link)->memory != memory)
        link = &(*link)->older;
    held_block block = **link;
    free(*link);
    *link = block.older;
    return block;
}

void device_release_all(device *d)
{
    while (d->held)
        d->ops->release(d, d->held->memory);
}

void device_record_scope(device *d, const char *name, double seconds, size_t bytes)
{
    scope_time *scope = d->scopes;
    while (scope->calls && strcmp(scope->name, name) != 0 && scope < d->scopes + MAX_SCOPES - 1)
        scope++;
    snprintf(scope->name, sizeof scope->name, "%s", name);
    scope->seconds += seconds;
    scope->bytes += bytes;
    scope->calls++;
}
