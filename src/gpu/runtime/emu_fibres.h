/* emu_fibres.h - runs a kernel on the CPU: a fibre for each work-item, one work-group at a time.
 *
 * It stops the program when work-items disagree about a barrier or a shuffle, and it delays
 * asynchronous copies until they are awaited. It does not model memory ordering. Several machines
 * can run at once, on different threads. The build sets LANES and SQUARE_FORM. */
#pragma once
#include "gpu/runtime.h"

typedef struct {
    const char *name;
    void (*entry)(const void *args, uint64_t *stamp);
    size_t args_bytes;
    int max_threads;
} emu_kernel;

typedef struct emu_machine emu_machine;

emu_machine *emu_machine_new(void); /* or NULL */
void emu_machine_free(emu_machine *m);
void emu_run(emu_machine *m, const emu_kernel *kernel, const gpu_launch *launch);

/* ---- For kernels */

typedef struct {
    int thread, threads, group[3], groups[3];
    uint8_t *in_smem;
    emu_machine *machine;
} emu_place;

extern _Thread_local emu_place emu __attribute__((tls_model("initial-exec"), visibility("hidden")));

uint64_t emu_clock_ns(void);
void emu_yield(void); /* to other threads of the system */
void emu_barrier(int site);
void *emu_declare_smem(const void *key, size_t bytes);

typedef struct {
    uint32_t words[16];
} emu_lane;

/* Gives this lane's words, and returns those of the whole sub-group. */
const emu_lane *emu_exchange(const uint32_t *words, int count);

void emu_copy_start(void *to, const void *from, int bytes);
void emu_copies_commit(void);
void emu_copies_await(int may_remain);
