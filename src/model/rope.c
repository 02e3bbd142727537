#include "model/rope.h"

#include <math.h>

#include "base/common.h"

/* The index, not yet whole, of the wave that turns so often within the trained context. */
static double wave_that_turns(const model_shape *s, const yarn_settings *yarn, double turns)
{
    return s->attention.rope_span * log(yarn->trained_context / (turns * 2 * M_PI)) /
           (2 * log((double)s->rope_base));
}

static void stretch(rope_table *table, const model_shape *s, const yarn_settings *yarn)
{
    int span = s->attention.rope_span;
    double first = fmax(floor(wave_that_turns(s, yarn, yarn->fast_turns)), 0);
    double last = fmin(ceil(wave_that_turns(s, yarn, yarn->slow_turns)), span - 1);
    for (int j = 0; j < span / 2; j++) {
        double slowed = fmin(fmax((j - first) / (last == first ? 1 : last - first), 0), 1);
        table->frequencies[j] =
            (float)(table->frequencies[j] * (1 - slowed + slowed / yarn->factor));
    }
    float usual = (float)(1 + log((double)yarn->factor) / 10);
    table->magnitude = (yarn->magnitude > 0 ? yarn->magnitude : usual) * yarn->magnitude_scale;
}

void rope_table_fill(rope_table *table, const model_shape *s, const float *divisors,
                     const yarn_settings *yarn)
{
    int span = s->attention.rope_span;
    table->magnitude = 1;
    for (int j = 0; j < span / 2; j++)
        table->frequencies[j] =
            1 / powf(s->rope_base, (float)(2 * j) / (float)span) / (divisors ? divisors[j] : 1);
    if (yarn->factor != 1)
        stretch(table, s, yarn);
}

int yarn_context(const yarn_settings *yarn)
{
    return (int)fmin((double)yarn->trained_context * yarn->factor, LONGEST_CONTEXT);
}
