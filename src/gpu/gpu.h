/* gpu.h - any GPU as a device, through the module that drives it. */
#pragma once
#include "base/pool.h"
#include "device/device.h"

#define RESERVE_AUTO SIZE_MAX /* more for a card that drives a screen */

/* The best card that opens, of those that `wanted` names as in find.h. A budget of 0 is all the
 * VRAM that is free, less `reserve`. The pool is borrowed, and computes the experts that are not in
 * VRAM. */
device *gpu_device_new(const char *wanted, pool *workers, size_t budget, size_t reserve,
                       error *err);

/* A card that is not there, with that much VRAM: good for a plan, and not for loading. It needs no
 * module. */
device *gpu_device_supposed(size_t budget, error *err);

/* Rings the CPU from the card many times, with payloads of many sizes, some of them late, torn or
 * missing, and checks every word. The device need not have a model. */
bool gpu_test_handshake(device *d, double *seconds_a_ring, error *err);

/* The card's memory and link rates, likewise without a model. */
bool gpu_test_rates(device *d, device_rates *rates, error *err);
