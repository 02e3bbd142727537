/* emu_fibres.h - runs a kernel on the CPU: a fibre for each work-item, one work-group at a time.
 *
 * It stops the program when work-items disagree about a barrier or a shuffle, and it delays
 * asynchronous copies until they are awaited. It does not model memory ordering. Its state is
 * global: one thread at a time may launch. The build sets LANES and SQUARE_FORM. */
#pragma once
#include "gpu/runtime.h"

typedef struct {
    const char *name;
    void (*entry)(const void *args, uint64_t *stamp);
    size_t args_bytes;
    int max_threads;
} emu_kernel;

typedef struct {
    int thread, threads, group[3], groups[3];
    long groups_begun;
    uint8_t *in_smem;
} emu_place;

extern emu_place emu;

void emu_run(const emu_kernel *kernel, const gpu_launch *launch);

/* ---- For kernels */

void emu_barrier(int site);

typedef struct {
    uint32_t words[16];
} emu_lane;

/* Gives this lane's words, and returns those of the whole sub-group. */
const emu_lane *emu_exchange(const uint32_t *words, int count);

void emu_copy_start(void *to, const void *from, int bytes);
void emu_copies_commit(void);
void emu_copies_await(int may_remain);
