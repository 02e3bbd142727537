/* short_head.h - the draft layer's short head: copies, on the device, of some tokens' rows of the
 * whole one. Without such a head these functions do nothing. */
#pragma once
#include "engine/draft/shortlist.h"
#include "engine/engine.h"

bool short_head_plan(engine *e, error *err); /* sets the count of its rows */
bool short_head_load(engine *e, error *err);

/* Hears of the texts that are being written, and how many tokens each has just gained. `gained` is
 * NULL after a prompt. */
void short_head_follow(engine *e, const token_text *texts, const int *gained, int count);

void short_head_refresh(engine *e); /* before a pass that reads it */
