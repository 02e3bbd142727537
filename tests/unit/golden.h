/* golden.h - a golden model on the device under test, for the unit tests of the engine.
 *
 * HEARTH_TEST_DEVICE names the device, by default cpu; HEARTH_GOLDEN, a golden folder that has
 * moved since the build. */
#pragma once
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

#include "base/system.h"
#include "engine/internal.h"
#include "engine/sequence.h"
#include "format/safetensors.h"

enum { GOLDEN_VOCABULARY = 320, GOLDEN_LONGEST = 192 };

static error err;

/* For a call that sets `err` when it fails. */
#define assert_ok(call) ((call) ? (void)0 : report_failure(#call))

static inline _Noreturn void report_failure(const char *call)
{
    fail_msg("%s: %s", call, err.text);
    __builtin_trap();
}

typedef struct {
    model *model;
    tokenizer *tokenizer;
    safetensors *expected;
    engine *engine;
    int32_t prompt[GOLDEN_LONGEST];
    int prompt_length;
} golden;

static inline const char *device_under_test(void)
{
    const char *name = environment("HEARTH_TEST_DEVICE");
    return name ? name : "cpu";
}

static inline const char *golden_path(const char *name, const char *file)
{
    static char path[4096];
    const char *folder = environment("HEARTH_GOLDEN");
    snprintf(path, sizeof path, "%s/%s/%s", folder ? folder : GOLDEN, name, file);
    return path;
}

/* All but the engine. */
static inline void golden_open(golden *g, const char *name)
{
    *g = (golden){0};
    assert_ok(g->model = model_open(golden_path(name, "model.gguf"), NULL, &err));
    assert_ok(g->tokenizer = tokenizer_new(g->model->file, &err));
    assert_ok(g->expected = safetensors_open(golden_path(name, "expected.safetensors"), &err));
    const safetensor *prompt = safetensors_find(g->expected, "prompt");
    memcpy(g->prompt, prompt->data, prompt->bytes);
    g->prompt_length = (int)prompt->count;
}

/* On a GPU, some experts miss the cache and others move. */
static inline void golden_load(golden *g, const char *device_name, int slots)
{
    engine_config config = {.device = device_name,
                            .workers = 2,
                            .experts = {.slots = 20, .swaps = 2, .pcie_frac = 0.5f},
                            .context = GOLDEN_LONGEST,
                            .n_seqs = slots};
    assert_ok(g->engine = engine_new(g->model, g->tokenizer, &config, &err));
    assert_ok(engine_load(g->engine, &err));
}

static inline device *golden_device(const engine *e)
{
    return e->shards->device;
}

static inline void golden_close(golden *g)
{
    engine_free(g->engine);
    safetensors_close(g->expected);
    tokenizer_free(g->tokenizer);
    model_close(g->model);
}

/* An on_token for a reply that never ends. */
static inline bool go_on(void *context, int32_t *token)
{
    (void)context, (void)token;
    return true;
}

/* Within the limit for f16 caches of golden/README.md. */
static inline void assert_golden_row(const golden *g, const char *name, int row,
                                     const float *logits)
{
    float want[GOLDEN_VOCABULARY];
    memcpy(want, safetensors_find(g->expected, name)->data + (size_t)row * sizeof want,
           sizeof want);
    for (int token = 0; token < GOLDEN_VOCABULARY; token++)
        if (!(fabsf(logits[token] - want[token]) <= 0.05f))
            fail_msg("%s[%d][%d] is %g, not %g", name, row, token, logits[token], want[token]);
}
