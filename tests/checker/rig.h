/* rig.h - runs one scenario on two devices, or in two ways on one, and compares the results.
 *
 * A scenario makes its own data from the random numbers, which are the same in each run, issues
 * operations and keeps their outputs. A rig that cannot get a device or memory ends the program. */
#pragma once
#include "checker.h"
#include "engine/vram_pool.h"
#include "gpu/variants.h"

typedef struct {
    const char *device; /* cpu, or a GPU module */
    expert_settings experts;
    bool timed;          /* asks the scenario to print the time of each batch */
    bool token_by_token; /* asks the scenario to issue each token on its own */
    int spare_context;   /* asks the scenario for so much more than it uses */
} rig_setup;

typedef struct kept_result kept_result;

typedef struct {
    rig_setup setup;
    device *device;
    miss_thread misses;
    expert_store store;
    expert_dispatch dispatch;
    vram_pool pool;
    notice_list notices;
    model model;
    layer_weights layers[2];
    expert_set experts[2];
    int staged_cell_bytes; /* if set before rig_load, an offloaded prefill copies its cells */

    struct {
        uint8_t *next;
        size_t left, taken;
    } room[2]; /* for each memory_kind */
    arena host;
    uint32_t last_key;
    kept_result *kept;
} rig;

typedef void scenario(rig *r, const void *parameters);

/* ---- For suites */

/* The first setup is the reference for the others. Two devices may differ by a result's tolerance;
 * two runs on one device may not differ at all. */
void rig_compare(scenario *run, const void *parameters, const rig_setup *setups, size_t count);
void rig_against_cpu(const check_options *options, scenario *run, const void *parameters);
void rig_against_single_tokens(const check_options *options, scenario *run, const void *parameters);

/* Every card that a rig opens from now on has no features but these. */
#define ALL_FEATURES (~0u)
void rig_keep_features(unsigned features);

const device_facts *rig_card(const check_options *options); /* with all its features */
bool rig_has_launched(const gpu_variant *v);                /* in any comparison so far */

/* ---- For scenarios */

/* Comes first, once r->experts are set. Layers and streams that the shape leaves at 0 become 1. */
void rig_load(rig *r, model_shape shape, int most_rows);

void *rig_host(rig *r, size_t bytes);                    /* zeroed; this one may precede rig_load */
void *rig_alloc(rig *r, memory_kind kind, size_t bytes); /* zeroed, and followed by NaNs */
void *rig_upload(rig *r, const void *from, size_t bytes);
float *rig_floats(rig *r, input_kind kind, size_t count);
float *rig_around(rig *r, float mean, float deviation, size_t count);
matrix rig_matrix(rig *r, weights_kind kind, weight_type type, int rows, int cols);
activation rig_output(rig *r, size_t count);
activation rig_input(rig *r, input_kind kind, int rows, int width);

typedef enum { OUT_PLAIN, OUT_SCALED, OUT_ADDED, OUT_STREAMS, OUT_KINDS } destination_kind;

/* What it points to starts as random numbers. */
destination rig_destination(rig *r, destination_kind kind, int rows, int width);

/* The same things from a later row on. */
activation activation_from(activation a, int row, int width);
destination destination_from(destination out, int row, int width);

/* Runs `work`, which is given r->device and `op`, as the engine would run a prefill or a decode
 * step. */
typedef void rig_work(device *d, const void *op);
void rig_run(rig *r, bool prefill, int rows, rig_work *work, const void *op);
double rig_repeat(rig *r, bool prefill, int rows, rig_work *work,
                  const void *op); /* best seconds */

/* Keeps a whole allocation as a result, and checks that nothing was written behind it. A value may
 * be off by `tolerance` times the sum of its size and the result's rms; 0 asks for equal bits. */
void rig_keep(rig *r, const char *what, const float *values, size_t count, double tolerance);
void rig_keep_destination(rig *r, destination out, int rows, int width, double tolerance);

/* Also checks that the int8 form, if the device has one, is that of the floats. */
void rig_keep_activation(rig *r, const char *what, activation a, size_t count, double tolerance);

/* Tolerances. A rounding to b bits errs by at most 2^-b, and independent errors add in squares. So
 * four times their root sum lies beyond six standard deviations. */
double float_rounding(int roundings);
#define TILE_ROUNDING (4 * 0x1p-11) /* each term is rounded to TF32 or f16 */
#define INT8_ROUNDING (4 * 0x1p-7)  /* half a step, of 127 up to a peak of twice the rms */
