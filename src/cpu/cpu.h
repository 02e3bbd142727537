/* cpu.h - the CPU as a device. Its operations are also the reference for the GPU's. */
#pragma once
#include "base/pool.h"
#include "device/device.h"

struct cpu_kernels;

device_needs cpu_needs(const model *m, device_limits limits);

/* The pool is borrowed. `kernels` may be NULL, for the best. */
device *cpu_device_new(pool *workers, const struct cpu_kernels *kernels, error *err);

/* How fast the pool reads RAM, in bytes a second; 0 if there is no memory to try it on. */
double cpu_read_rate(pool *workers);
