/* pack.h - an optional second copy of a model's experts, from which each is one aligned read.
 *
 * Version 1, little-endian: a page with the header; the experts, layer after layer; and an XXH3 sum
 * for each. An expert starts on a page and lies as in a slot (vram_slot_layout). The draft layer's
 * are left out.
 *
 * A pack is used only once its sums have been found to be those of the model's own experts. That
 * takes a read of them all, so an empty file in the user's cache, a receipt, records it. The
 * receipt's name comes from the sums and from the stamp of the model's shards. */
#pragma once
#include "base/disk.h"
#include "model/model.h"

typedef struct {
    watched_file file;
    uint8_t *pages; /* they hold the sums */
    size_t page_bytes;
    const uint64_t *sums[MAX_LAYERS];
    uint64_t starts[MAX_LAYERS];
} expert_pack;

bool pack_default_path(const model *m, char path[PATH_BYTES], error *err);
void pack_remove_beside(const char *shard); /* the one at that path, if there is one */
bool pack_write(const model *m, const char *path, progress_report *progress, error *err);

/* Borrows the path. It checks all but the records, and reports progress if it has no receipt. */
bool pack_open(expert_pack *p, const model *m, const char *path, progress_report *progress,
               error *err);
void pack_close(expert_pack *p); /* accepts a zeroed one */

size_t pack_record_bytes(const expert_set *set);
bool pack_record_is_whole(const expert_pack *p, const model *m, int layer, int expert,
                          const uint8_t *record);
