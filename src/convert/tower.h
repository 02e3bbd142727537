/* tower.h - the keys and tensors of a checkpoint's vision tower, which goes in a file of its own.
 */
#pragma once
#include "convert/plan.h"

bool checkpoint_has_tower(const safetensors *weights);

/* Fills a zeroed plan and an empty writer. Its matrices are F16, since a tower holds no VRAM. Free
 * the plan's memory even on failure. */
bool plan_tower(tensor_plan *plan, const recipe *r, const safetensors *weights, gguf_writer *w,
                error *err);
