/* tuning.h - the settings that `hearth bench --tune` found, kept for each card and model. */
#pragma once
#include "engine/engine.h"
#include "instance/options.h"

/* The options that may be tuned. None changes an answer, and each has the value "auto". */
typedef enum {
    KNOB_GRAPHS,
    KNOB_HOST_EXPERTS,
    KNOB_AFFINITY,
    KNOB_WORKERS,
    KNOB_PCIE_FRAC,
    KNOB_SWAPS,
    KNOB_PREFILL,
    KNOBS
} knob;

extern const char *const knob_options[KNOBS];

typedef struct {
    char values[KNOBS][16]; /* as on a command line; empty where nothing is set */
} tuning;

bool knob_is_free(knob k, const options *o); /* the user has left it at auto */

/* Sets the options that are free, and takes the others out of `t`. `o` borrows from `t`. */
bool tuning_apply(tuning *t, options *o, error *err);
bool tuning_is_empty(const tuning *t);
void tuning_describe(const tuning *t, buffer *out); /* as options, each after a space */

/* The file for this model on this device, which need not exist. */
bool tuning_path(const model *m, const device_facts *d, char path[PATH_BYTES], error *err);
bool tuning_read(tuning *t, const char *path, error *err);

/* The names are for people who look at the file. */
bool tuning_write(const tuning *t, const char *path, const char *card, const char *model_name,
                  error *err);
