/* rope.h - the angles of rotary positions, plain or stretched by YaRN (Peng et al., 2023).
 *
 * YaRN slows the waves that turn too seldom within the trained context by `factor`, keeps those
 * that turn often, blends the ones between, and makes the turned values a little longer. */
#pragma once
#include "model/shape.h"

enum { LONGEST_CONTEXT = 1 << 24 }; /* a float holds every position up to it */

typedef struct {
    float factor; /* 1 is plain RoPE, whatever the rest says */
    int trained_context;
    float fast_turns, slow_turns; /* within the trained context: the ends of the blend */
    float magnitude;              /* 0 derives it from the factor */
    float magnitude_scale;
} yarn_settings;

typedef struct {
    float frequencies[MAX_HEAD_SIZE / 2]; /* radians a position */
    float magnitude;                      /* of every cosine and sine */
} rope_table;

/* `divisors` has one for each frequency, as Llama 3's files do, or is NULL. */
void rope_table_fill(rope_table *table, const model_shape *s, const float *divisors,
                     const yarn_settings *yarn);

int yarn_context(const yarn_settings *yarn);
