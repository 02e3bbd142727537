/* weights.h - the dense weights on a device.
 *
 * Most are the file's: copied to VRAM, or read in place by the CPU. Some are derived from those at
 * load: the draft layer's largest matrices in Q4_0, and hyper-connection matrices in Q8_0.
 * These are written a few rows at a time, so no whole copy stays on the host. */
#pragma once
#include "device/device.h"

typedef struct {
    bool hc_q8;
    bool draft_q4;
    int n_draft_tokens; /* the rows of the short head, if there is one */
} derivations;

typedef struct {
    outer_weights outer;
    layer_weights *layers;
    matrix short_head; /* room for some rows of the draft head, which the drafter copies there */
} dense_weights;

static inline matrix whole_draft_head(const outer_weights *outer)
{
    return outer->draft.output.data ? outer->draft.output : outer->output;
}

size_t weights_bytes(const model *m, const derivations *derived, bool has_vram);
size_t weights_saved_by_hc_q8(const model *m); /* of those that a token reads */
bool weights_load(dense_weights *w, device *d, const model *m, const derivations *derived,
                  arena *memory, error *err);
