#include "gpu/runtime/emu_fibres.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/libc.h"
#include "base/system.h"
#include "base/thread.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#define LEAVING __sanitizer_start_switch_fiber
#define ARRIVED __sanitizer_finish_switch_fiber
#define FORGET_STACK __asan_unpoison_memory_region
#else
#define LEAVING(fake_stack, bottom, bytes) ((void)(fake_stack), (void)(bottom), (void)(bytes))
#define ARRIVED(fake_stack, bottom, bytes) ((void)(fake_stack))
#define FORGET_STACK(stack, bytes) ((void)0)
#endif

enum { STACK_BYTES = 64 << 10, GUARD_BYTES = 4096, MAX_COPIES = 1024, MAX_DECLARED = 8 };
enum { FINISHED = -1, EXCHANGING = -2 }; /* any other stop is a barrier's line */

typedef struct {
    void *to;
    const void *from;
    int bytes, batch;
} delayed_copy;

typedef struct {
    void *stack_pointer;
    uint8_t *stack;
    int stop, exchanges, batches, n_copies;
    delayed_copy copies[MAX_COPIES];
} fibre;

typedef struct {
    const void *key;
    void *memory;
    size_t bytes;
} declared_smem;

struct emu_machine {
    fibre fibres[WIDE_THREADS];
    emu_lane exchanged[2][WIDE_THREADS]; /* two, since a lane may be one exchange ahead */
    const emu_kernel *running;
    const gpu_launch *launched;
    declared_smem declared[MAX_DECLARED];
    int n_declared;
    bool backwards;

    void *stack_pointer; /* these three are the launching thread's */
    const void *stack;
    size_t stack_bytes;
};

_Thread_local emu_place emu __attribute__((tls_model("initial-exec")));

/* Saves the registers that a call must keep, and goes on where `to` left off. It is thirty times as
 * fast as swapcontext, which makes a system call. */
__attribute__((sysv_abi)) void emu_switch(void **from, void *const *to);
__asm__(".text\nemu_switch:\n"
        "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "mov %rsp, (%rdi); mov (%rsi), %rsp\n"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; pop %rax; jmp *%rax\n");

static void require(bool holds, const char *otherwise)
{
    if (holds)
        return;
    fprintf(stderr, "emulator: %s in kernel %s, group %d %d %d, item %d\n", otherwise,
            emu.machine->running->name, emu.group[0], emu.group[1], emu.group[2], emu.thread);
    abort();
}

static fibre *own_fibre(void)
{
    return &emu.machine->fibres[emu.thread];
}

static void stop_at(int stop)
{
    emu_machine *m = emu.machine;
    fibre *self = own_fibre();
    void *fake_stack = NULL;
    self->stop = stop;
    LEAVING(&fake_stack, m->stack, m->stack_bytes);
    emu_switch(&self->stack_pointer, &m->stack_pointer);
    ARRIVED(fake_stack, &m->stack, &m->stack_bytes);
}

/* The next launch may come from another thread, so no address of `emu` must be kept until then. */
__attribute__((noinline)) static void run_item(void)
{
    const emu_machine *m = emu.machine;
    m->running->entry(m->launched->args, m->launched->stamp);
    stop_at(FINISHED);
}

__attribute__((sysv_abi)) static void fibre_main(void)
{
    ARRIVED(NULL, &emu.machine->stack, &emu.machine->stack_bytes);
    for (;;)
        run_item();
}

static void resume(emu_machine *m, int thread)
{
    fibre *f = &m->fibres[thread];
    if (!f->stack) {
        uint8_t *pages = pages_alloc(GUARD_BYTES + STACK_BYTES, "a stack", &(error){0});
        require(pages && pages_forbid(pages, GUARD_BYTES), "no memory");
        f->stack = pages + GUARD_BYTES;
        /* Six registers and a return address; the tops are staggered to spread over the cache. */
        uintptr_t *frame = (uintptr_t *)(f->stack + STACK_BYTES - thread % 64 * 64) - 8;
        frame[6] = (uintptr_t)fibre_main;
        f->stack_pointer = frame;
    }
    void *fake_stack = NULL;
    emu.thread = thread;
    LEAVING(&fake_stack, f->stack, STACK_BYTES);
    emu_switch(&m->stack_pointer, &f->stack_pointer);
    ARRIVED(fake_stack, NULL, NULL);
}

/* Runs a sub-group up to its next barrier. */
static void run_sub_group(emu_machine *m, int first)
{
    const fibre *fibres = m->fibres;
    do {
        for (int i = 0; i < LANES; i++)
            resume(m, first + (m->backwards ? LANES - 1 - i : i));
        for (int i = 1; i < LANES; i++)
            require(fibres[first + i].stop == fibres[first].stop, "a sub-group diverged");
    } while (fibres[first].stop == EXCHANGING);
}

/* Every other group runs its items backwards, so that a missing barrier shows either way. */
static void run_group(emu_machine *m)
{
    fibre *fibres = m->fibres;
    m->backwards = !m->backwards;
    memset(emu.in_smem, 0xff, (size_t)m->launched->smem_bytes);
    for (int i = 0; i < m->n_declared; i++)
        memset(m->declared[i].memory, 0xff, m->declared[i].bytes);
    for (int t = 0; t < emu.threads; t++)
        fibres[t].exchanges = fibres[t].batches = fibres[t].n_copies = 0;
    do {
        for (int t = 0; t < emu.threads; t += LANES)
            run_sub_group(m, m->backwards ? emu.threads - LANES - t : t);
        for (int t = 0; t < emu.threads; t += LANES)
            require(fibres[t].stop == fibres[0].stop, "a work-group diverged at a barrier");
    } while (fibres[0].stop != FINISHED);
}

emu_machine *emu_machine_new(void)
{
    return calloc(1, sizeof(emu_machine));
}

void emu_machine_free(emu_machine *m)
{
    for (int t = 0; m && t < WIDE_THREADS; t++)
        if (m->fibres[t].stack) {
            FORGET_STACK(m->fibres[t].stack, STACK_BYTES);
            pages_free(m->fibres[t].stack - GUARD_BYTES, GUARD_BYTES + STACK_BYTES);
        }
    free(m);
}

void emu_run(emu_machine *m, const emu_kernel *kernel, const gpu_launch *launch)
{
    m->running = kernel;
    m->launched = launch;
    emu.machine = m;
    emu.threads = launch->threads;
    memcpy(emu.groups, launch->groups, sizeof emu.groups);
    require(emu.threads > 0 && emu.threads % LANES == 0 && emu.threads <= kernel->max_threads &&
                emu.groups[0] > 0 && emu.groups[1] > 0 && emu.groups[2] > 0 &&
                emu.groups[1] < 1 << 16 && emu.groups[2] < 1 << 16,
            "an impossible launch");
    emu.in_smem = heap_alloc_aligned((size_t)launch->smem_bytes + 1, 128);
    require(emu.in_smem, "no memory");
    for (emu.group[2] = 0; emu.group[2] < emu.groups[2]; emu.group[2]++)
        for (emu.group[1] = 0; emu.group[1] < emu.groups[1]; emu.group[1]++)
            for (emu.group[0] = 0; emu.group[0] < emu.groups[0]; emu.group[0]++)
                run_group(m);
    heap_free_aligned(emu.in_smem);
    while (m->n_declared)
        free(m->declared[--m->n_declared].memory);
}

void *emu_declare_smem(const void *key, size_t bytes)
{
    emu_machine *m = emu.machine;
    for (int i = 0; i < m->n_declared; i++)
        if (m->declared[i].key == key)
            return m->declared[i].memory;
    void *memory = malloc(bytes);
    require(memory && m->n_declared < MAX_DECLARED, "no memory");
    m->declared[m->n_declared++] = (declared_smem){key, memory, bytes};
    return memset(memory, 0xff, bytes);
}

uint64_t emu_clock_ns(void)
{
    return (uint64_t)(clock_seconds() * 1e9);
}

void emu_yield(void)
{
    thread_yield();
}

void emu_barrier(int site)
{
    stop_at(site);
}

const emu_lane *emu_exchange(const uint32_t *words, int count)
{
    int thread = emu.thread;
    emu_lane *all = emu.machine->exchanged[own_fibre()->exchanges++ % 2];
    for (int i = 0; i < count; i++)
        all[thread].words[i] = words[i];
    stop_at(EXCHANGING);
    return all + thread / LANES * LANES;
}

void emu_copy_start(void *to, const void *from, int bytes)
{
    fibre *self = own_fibre();
    require(((uintptr_t)to | (uintptr_t)from) % (size_t)bytes == 0, "a misaligned copy");
    require(self->n_copies < MAX_COPIES, "too many copies at once");
    memset(to, 0xff, (size_t)bytes);
    self->copies[self->n_copies++] = (delayed_copy){to, from, bytes, self->batches};
}

void emu_copies_commit(void)
{
    own_fibre()->batches++;
}

void emu_copies_await(int may_remain)
{
    fibre *self = own_fibre();
    int kept = 0;
    for (const delayed_copy *c = self->copies; c < self->copies + self->n_copies; c++)
        if (c->batch < self->batches - may_remain)
            memcpy(c->to, c->from, (size_t)c->bytes);
        else
            self->copies[kept++] = *c;
    self->n_copies = kept;
}
