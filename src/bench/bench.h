/* bench.h - the commands that measure a model. Each prints its result, or fails with `err` set. */
#pragma once
#include "instance/options.h"

bool bench_run(const options *o, error *err); /* hearth bench */
bool tune_run(const options *o, error *err);  /* hearth bench --tune */
bool eval_run(const options *o, error *err);  /* hearth eval */
