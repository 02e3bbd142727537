/* scratch.h - what decides the kernels' working memory. Each operation lays out its own from this,
 * so a plan can size it with no card open. */
#pragma once
#include "base/bump.h"
#include "device/device.h"

typedef struct {
    const device_facts *card;
    const model_shape *shape;
    device_limits limits;
    batch_size size;
    bool prefill;

} scratch_request;
