/* disk.h - the RAM cache's reads. The caller holds the cache's lock. */
#pragma once
#include "experts/ram_slots.h"

void disk_start_read(ram_cache *s, int slot, int expert, bool ahead);
void disk_read_ahead(ram_cache *s);
bool disk_await(ram_cache *s, double since); /* for any read to end; false if it has stalled */
void disk_await_eagerly(ram_cache *s, double since); /* the same, but it spins at first */
