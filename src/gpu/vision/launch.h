/* launch.h - the operations of the vision tower. */
#pragma once
#include "device/device.h"

void gpu_unpack(device *d, const unpack_op *op);
void gpu_layer_norm(device *d, const layer_norm_op *op);
void gpu_gelu(device *d, const gelu_op *op);
size_t gpu_patch_attend_scratch(device *d, patch_shape shape);
void gpu_patch_attend(device *d, const patch_attend_op *op);
