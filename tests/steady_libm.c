/* steady_libm.c - preloaded by test_numerics.py, so that the logits' bits are hearth's doing alone.
 *
 * A C library's float functions round differently from one release or processor to the next. These
 * compute in double, where such a difference is lost in the rounding to float. */
#include <math.h>

#pragma GCC visibility push(default)

float expf(float x)
{
    return (float)exp((double)x);
}

float log1pf(float x)
{
    return (float)log1p((double)x);
}

float powf(float x, float y)
{
    return (float)pow((double)x, (double)y);
}

void sincosf(float x, float *sinx, float *cosx)
{
    *sinx = (float)sin((double)x);
    *cosx = (float)cos((double)x);
}

#pragma GCC visibility pop
