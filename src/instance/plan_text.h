/* plan_text.h - the memory plan, in a few lines for people. */
#pragma once
#include "instance/tuning.h"

void plan_describe(const engine *e, const options *o, const tuning *tuned, buffer *out);
