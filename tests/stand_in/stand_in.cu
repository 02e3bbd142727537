/* stand_in.cu - the CUDA module, with a large card made to act as a gaming card. It changes no
 * setting of the card, and is built only for tests: see CMakeLists.txt here.
 *
 * hearth gets 48 multiprocessors and the shared memory of the imitated card. While it decodes, a
 * crowd on the others reads VRAM, which leaves about 800 GB/s. The crowd also adds latency and
 * empties the second cache, so it rests during prompts.
 *
 *   STAND_IN_CROWD=0      no crowd
 *   STAND_IN_LINK_GBS=N   copies, and experts that are read in place, share a link of that rate
 *   STAND_IN_PIN_MIB=N    the driver pins that much, and no page of a file */
#include <cuda.h>
#include <cuda_runtime.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>

extern "C" {
#include "gpu/misc/args.h"
#include "gpu/moe/args.h"
#include "pin_cap.h"

extern const gpu_runtime real_runtime;
__attribute__((visibility("default"))) gpu_runtime hearth_gpu_runtime;
void *__real_driver_symbol(void *library, const char *name);
}

enum { MULTIPROCESSORS = 48 };

static const size_t CROWD_BYTES = 1 << 28; /* a power of two, well past the second cache */
static const double FASTEST_LINK = 60;     /* bytes a nanosecond */

#define MUST(call)                                            \
    do {                                                      \
        if (int status = (call)) {                            \
            fprintf(stderr, "%s: error %d\n", #call, status); \
            abort();                                          \
        }                                                     \
    } while (0)

static double setting(const char *name, double otherwise)
{
    return getenv(name) ? atof(getenv(name)) : otherwise;
}

static __device__ uint64_t now_ns()
{
    uint64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

/* ---- The two parts of the card */

static CUgreenCtx ours, rest;
static cudaStream_t queues[QUEUE_COUNT];
static int n_queues;

static CUgreenCtx context_of(CUdevResource *multiprocessors)
{
    CUdevResourceDesc description;
    CUgreenCtx context;
    MUST(cuDevResourceGenerateDesc(&description, multiprocessors, 1));
    MUST(cuGreenCtxCreate(&context, description, 0, CU_GREEN_CTX_DEFAULT_STREAM));
    return context;
}

static int split_card()
{
    CUdevResource all, first, others;
    unsigned parts = 1;
    MUST(cuDeviceGetDevResource(0, &all, CU_DEV_RESOURCE_TYPE_SM));
    MUST(cuDevSmResourceSplitByCount(&first, &parts, &all, &others, 0, MULTIPROCESSORS));
    ours = context_of(&first);
    rest = context_of(&others);
    return (int)others.sm.smCount;
}

/* ---- The crowd */

static std::atomic<bool> crowd_wanted, crowd_running, closing;
static std::thread crowd_thread;
static uint4 *crowd_memory;
static int crowd_groups;

/* It ends after 2 ms, so that a call which waits for the whole card still returns. */
static __global__ void crowd(uint4 *memory)
{
    const size_t threads = gridDim.x * blockDim.x, last = CROWD_BYTES / sizeof(uint4) - 1;
    size_t at = blockIdx.x * blockDim.x + threadIdx.x;
    unsigned sum = 0;
    for (uint64_t end = now_ns() + 2000000; now_ns() < end; at += 8 * threads) {
        uint4 read[8];
        for (int i = 0; i < 8; i++)
            read[i] = __ldcs(memory + ((at + i * threads) & last));
        for (int i = 0; i < 8; i++)
            sum ^= read[i].x ^ read[i].w;
    }
    if (sum == 1)
        memory->x = sum;
}

/* One launch is always queued behind the running one. */
static void keep_crowding()
{
    cudaStreamCaptureMode relaxed = cudaStreamCaptureModeRelaxed;
    cudaStream_t stream;
    cudaEvent_t done[2];
    MUST(cudaThreadExchangeStreamCaptureMode(&relaxed));
    MUST(cuGreenCtxStreamCreate(&stream, rest, CU_STREAM_NON_BLOCKING, 0));
    for (cudaEvent_t &event : done)
        MUST(cudaEventCreateWithFlags(&event, cudaEventDisableTiming | cudaEventBlockingSync));
    for (int n = 0; !closing; n++) {
        if (!crowd_wanted) {
            crowd_running = false;
            std::this_thread::sleep_for(std::chrono::microseconds(200));
            continue;
        }
        crowd<<<crowd_groups, 512, 0, stream>>>(crowd_memory);
        crowd_running = true;
        cudaEventRecord(done[n & 1], stream);
        cudaEventSynchronize(done[~n & 1]);
    }
    cudaStreamDestroy(stream);
}

static void call_crowd()
{
    crowd_wanted = true;
    while (crowd_thread.joinable() && !crowd_running)
        std::this_thread::yield();
}

/* ---- The link */

static double link_rate; /* bytes a nanosecond, or 0 */
static __device__ unsigned long long link_free_at, paced_copies;

/* Ends when a link that was asked at `start` would have carried the bytes, after earlier ones. */
static __device__ void carry(uint64_t start, double nanoseconds)
{
    atomicMax(&link_free_at, start);
    uint64_t end = atomicAdd(&link_free_at, (uint64_t)nanoseconds) + (uint64_t)nanoseconds;
    while (now_ns() < end)
        continue;
}

/* It runs after the bytes have crossed, which they cannot have begun to do later than this. */
static __global__ void pace_bytes(size_t bytes, double rate)
{
    carry(now_ns() - (uint64_t)(bytes / FASTEST_LINK), bytes / rate);
}

static __global__ void pace_experts(const routing_state *state, int expert_bytes, double rate)
{
    uint64_t experts = state->copied - paced_copies;
    paced_copies = state->copied;
    if (experts && expert_bytes)
        carry(state->missed_at, (double)(experts * expert_bytes) / rate);
}

static bool is_in_ram(const void *address)
{
    cudaPointerAttributes is;
    return !cudaPointerGetAttributes(&is, address) && is.type != cudaMemoryTypeDevice;
}

static void pace_launch(const gpu_launch *l)
{
    static route_args plan;
    cudaStream_t stream = queues[QUEUE_MAIN];
    if (l->kernel == KERNEL_plan)
        plan = *(const route_args *)l->args;
    if (l->kernel == KERNEL_read_all && is_in_ram(((const read_args *)l->args)->memory))
        pace_bytes<<<1, 1, 0, stream>>>(((const read_args *)l->args)->bytes, link_rate);
    bool ends_experts = l->kernel >= KERNEL_down1 && l->kernel <= KERNEL_down4;
    if (l->kernel == KERNEL_gemm_q_mma || l->kernel == KERNEL_gemm_q_squares)
        ends_experts = ((const gemm_args *)l->args)->sums;
    if (ends_experts && plan.can_miss) /* a prefill's misses may have been copied ahead */
        pace_experts<<<1, 1, 0, stream>>>(
            plan.state, plan.stored || is_in_ram(plan.host[0]) ? plan.expert_bytes : 0, link_rate);
}

/* ---- In place of the driver's own, by the linker's --wrap */

static CUresult card_name(char *name, int bytes, CUdevice card)
{
    char real[128] = "";
    CUresult status = cuDeviceGetName(real, sizeof real, card);
    snprintf(name, bytes, "%s stand-in on %s", STAND_IN_FORM, real);
    return status;
}

static CUresult card_value(int *value, CUdevice_attribute which, CUdevice card)
{
    CUresult status = cuDeviceGetAttribute(value, which, card);
    if (which == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
        *value = MULTIPROCESSORS;
    if (which == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)
        *value = STAND_IN_SHARED_BYTES;
    return status;
}

/* The side queue's only kernels are those that pace it, and they must not wait for hearth's. */
static CUresult stream_create(CUstream *stream, unsigned flags)
{
    int queue = n_queues++ % QUEUE_COUNT;
    if (!ours) {
        MUST(cudaMalloc(&crowd_memory, CROWD_BYTES));
        crowd_groups = 2 * split_card();
    }
    MUST(cuGreenCtxStreamCreate(stream, queue == QUEUE_SIDE && link_rate ? rest : ours, flags, 0));
    queues[queue] = *stream;
    return CUDA_SUCCESS;
}

extern "C" void *__wrap_driver_symbol(void *library, const char *name)
{
    return !strcmp(name, "cuDeviceGetName")        ? (void *)card_name
           : !strcmp(name, "cuDeviceGetAttribute") ? (void *)card_value
           : !strcmp(name, "cuStreamCreate")       ? (void *)stream_create
                                                   : __real_driver_symbol(library, name);
}

/* ---- In place of the module's own */

static bool recording;

static gpu *open_card(int index, gpu_facts *facts, char *why, size_t why_bytes)
{
    gpu *g = real_runtime.open(index, facts, why, why_bytes);
    closing = crowd_wanted = false;
    if (g && setting("STAND_IN_CROWD", 1))
        crowd_thread = std::thread(keep_crowding);
    return g;
}

static void close_card(gpu *g, bool resets)
{
    closing = true;
    if (crowd_thread.joinable())
        crowd_thread.join();
    real_runtime.close(g, resets);
    if (!resets)
        return;
    MUST(cuGreenCtxDestroy(ours)); /* these, and the crowd's runtime, keep the context alive */
    MUST(cuGreenCtxDestroy(rest));
    ours = rest = NULL;
    MUST(cudaDeviceReset());
}

/* The crowd's bytes are not hearth's. */
static void memory(gpu *g, size_t *free_bytes, size_t *total_bytes)
{
    real_runtime.memory(g, free_bytes, total_bytes);
    *total_bytes -= CROWD_BYTES;
}

static void copy(gpu *g, device_queue queue, void *to, const void *from, size_t bytes)
{
    real_runtime.copy(g, queue, to, from, bytes);
    if (link_rate && (is_in_ram(from) || is_in_ram(to)))
        pace_bytes<<<1, 1, 0, queues[queue]>>>(bytes, link_rate);
}

/* A pass outside a graph is a prefill. The memory's rate is measured for the floors of decoding.
 */
static void launch(gpu *g, const gpu_launch *l)
{
    if (l->kernel == KERNEL_read_all)
        call_crowd();
    else if (l->kernel == KERNEL_gather && !recording)
        crowd_wanted = false;
    real_runtime.launch(g, l);
    if (link_rate)
        pace_launch(l);
}

static void record(gpu *g)
{
    recording = true;
    real_runtime.record(g);
}

static gpu_graph *end_record(gpu *g)
{
    recording = false;
    return real_runtime.end_record(g);
}

static void replay(gpu *g, gpu_graph *graph)
{
    call_crowd();
    real_runtime.replay(g, graph);
}

__attribute__((constructor)) static void stand_in()
{
    gpu_runtime *r = &hearth_gpu_runtime;
    *r = real_runtime;
    r->open = open_card;
    r->close = close_card;
    r->memory = memory;
    r->copy = copy;
    r->launch = launch;
    r->record = record;
    r->end_record = end_record;
    r->replay = replay;
    link_rate = setting("STAND_IN_LINK_GBS", 0);
    if (double mib = setting("STAND_IN_PIN_MIB", 0))
        pin_cap_apply(r, (size_t)(mib * MIB), false);
}
