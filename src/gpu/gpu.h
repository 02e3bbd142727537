/* gpu.h - any GPU as a device, through the module that drives it. */
#pragma once
#include "base/machine.h"
#include "device/device.h"
#include "device/notices.h"

#define RESERVE_AUTO SIZE_MAX /* more for a card that drives a screen */

/* The best card that opens, of those that `wanted` names as in find.h. A budget of 0 is all the
 * VRAM that is free, less `reserve`. Better cards that do not open go into `skipped`, if given. */
device *gpu_device_new(const char *wanted, notice_list *skipped, size_t budget, size_t reserve,
                       error *err);

/* ---- For a plan. These need no module. */

device_facts gpu_typical_card(size_t vram_bytes); /* an RTX 30 of that size */
device_needs gpu_needs(const device_facts *card, const model *m, device_limits limits);
size_t gpu_jobs_bytes(const model *m, int max_tokens); /* that prepare_jobs takes of VRAM */

/* ---- For `doctor`. The device need not have a model. */

/* Rings the CPU from the card many times, with payloads of many sizes, some of them late, torn or
 * missing, and checks every word. */
bool gpu_test_handshake(device *d, double *seconds_a_ring, error *err);

/* In bytes a second. */
typedef struct {
    double memory, pcie;
} device_rates;

bool gpu_test_rates(device *d, device_rates *rates, error *err);

/* ---- For the checker */

uint64_t gpu_variants_launched(const device *d); /* a bit for each row of variants.c */

card_allowance gpu_allowance(const device *d); /* as it was when the card was opened */
