/* weights.h - the dense weights on a device.
 *
 * Most are the file's: copied to VRAM, or read in place by the CPU. Some are derived from those at
 * load: a draft head with the rows of some tokens only, and hyper-connection matrices in Q8_0.
 * These are written a few rows at a time, so no whole copy stays on the host. */
#pragma once
#include "device/device.h"

typedef struct {
    bool hc_q8;
    int n_draft_tokens;          /* 0 keeps the whole draft head */
    const int32_t *draft_tokens; /* the token of each of its rows; needed only for loading */
} derivations;

typedef struct {
    outer_weights outer;
    layer_weights *layers;
} dense_weights;

size_t weights_bytes(const model *m, const derivations *derived, bool has_vram);
size_t weights_saved_by_hc_q8(const model *m); /* of those that a token reads */
bool weights_load(dense_weights *w, device *d, const model *m, const derivations *derived,
                  arena *memory, error *err);
