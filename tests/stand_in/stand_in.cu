/* stand_in.cu - the CUDA module, with a large card made to act as a gaming card. It changes no
 * setting of the card, and is built only for tests: see CMakeLists.txt here.
 *
 * hearth gets a part of the card (parts.h) and the shared memory of the imitated one. The crowd
 * works while it decodes.
 *
 *   STAND_IN_CARDS=2      every other open gets a second part; no crowd, and no paced link
 *   STAND_IN_CRAMPED=1    a multiprocessor holds no more work-groups than a gaming card's could
 *   STAND_IN_CROWD=0      no crowd
 *   STAND_IN_LINK_GBS=N   copies, a prompt's mail and experts share a link of that rate
 *   STAND_IN_PIN_MIB=N    the driver pins that much, and no page of a file */
#include <cstring>

#include "parts.h"

extern "C" {
#include "gpu/misc/args.h"
#include "gpu/moe/args.h"
#include "pin_cap.h"

extern const gpu_runtime real_runtime;
__attribute__((visibility("default"))) gpu_runtime hearth_gpu_runtime;
void *driver_stream_for(gpu *g, const gpu_launch *l);
void *__real_driver_symbol(void *library, const char *name);
}

#include "gpu/moe/lookahead.h"

static const double FASTEST_LINK = 60; /* bytes a nanosecond */

/* ---- The link */

enum { STREAMS = QUEUE_COUNT + 1 }; /* the last is a graph's branch */
static cudaStream_t queues[STREAMS];
static double link_rate; /* bytes a nanosecond, or 0 */
static __device__ unsigned long long link_free_at, paced_copies, paced_ahead;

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

static __global__ void pace_reply(const routing_state *state, size_t bytes, double rate)
{
    if (state->waiting)
        carry(now_ns() - (uint64_t)(bytes / FASTEST_LINK), bytes / rate);
}

static __global__ void pace_experts(const routing_state *state, int expert_bytes, double rate)
{
    uint64_t bytes = (state->copied - paced_copies) * expert_bytes,
             ahead = state->bytes_ahead - paced_ahead;
    paced_copies = state->copied;
    paced_ahead = state->bytes_ahead;
    if (bytes > ahead)
        carry(state->missed_at, (double)(bytes - ahead) / rate);
}

/* In place of hearth's `stage`. */
static __global__ void stage_at_pace(staging ahead, double rate)
{
    for (piece p = first_piece(); find_piece(&ahead, &p);) {
        if (threadIdx.x % LANES == 0)
            carry(now_ns(), PIECE_BYTES / rate);
        __syncwarp();
        if (!stage_piece(&ahead, &p))
            return;
    }
}

static bool is_in_ram(const void *address)
{
    cudaPointerAttributes is;
    return !cudaPointerGetAttributes(&is, address) && is.type != cudaMemoryTypeDevice;
}

/* A prompt's tokens go to the CPU, and its sums come back. */
static void pace_mail(const gpu_launch *l)
{
    const gather_op *tokens = (const gather_op *)l->args;
    const join_args *sums = (const join_args *)l->args;
    if (l->kernel == KERNEL_gather && tokens->rows > MAX_STEP_TOKENS && is_in_ram(tokens->to))
        pace_bytes<<<1, 1, 0, queues[QUEUE_MAIN]>>>(
            (size_t)tokens->rows * tokens->width * sizeof(float), link_rate);
    if (l->kernel == KERNEL_join && sums->n_tokens > MAX_STEP_TOKENS && sums->reply)
        pace_reply<<<1, 1, 0, queues[QUEUE_MAIN]>>>(
            sums->wait.state, (size_t)sums->n_tokens * sums->hidden * sizeof *sums->reply,
            link_rate);
}

static void pace_launch(const gpu_launch *l)
{
    static route_args plan;
    cudaStream_t stream = queues[QUEUE_MAIN];
    if (l->kernel == KERNEL_plan)
        plan = *(const route_args *)l->args;
    if (l->kernel == KERNEL_read_all && is_in_ram(((const read_args *)l->args)->memory))
        pace_bytes<<<1, 1, 0, stream>>>(((const read_args *)l->args)->bytes, link_rate);
    pace_mail(l);
    bool ends_experts = l->kernel == KERNEL_fetch_misses ||
                        (l->kernel >= KERNEL_down1 && l->kernel <= KERNEL_down_short);
    if (l->kernel == KERNEL_gemm_q_mma || l->kernel == KERNEL_gemm_q_squares)
        ends_experts = ((const gemm_args *)l->args)->sums;
    if (ends_experts && plan.can_miss) /* a prefill's misses may have been copied ahead */
        pace_experts<<<1, 1, 0, stream>>>(
            plan.state, plan.from.stored || is_in_ram(plan.from.host[0]) ? plan.expert_bytes : 0,
            link_rate);
}

/* ---- Shared memory */

enum { HOPPER_SMEM = 228 << 10 }; /* of a multiprocessor */
enum { RESERVED_SMEM = 1 << 10 }; /* for each work-group */

static bool is_cramped;

/* So much that one work-group more than the imitated card holds does not fit. */
static int cramped_smem(int bytes)
{
    int resident = (STAND_IN_SHARED_BYTES + RESERVED_SMEM) / (bytes + RESERVED_SMEM);
    return MAX(HOPPER_SMEM / (resident + 1) + LINE - RESERVED_SMEM, bytes);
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

static CUresult set_kernel(CUfunction kernel, CUfunction_attribute which, int value)
{
    if (is_cramped && which == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
        value += HOPPER_SMEM / 2;
    return cuFuncSetAttribute(kernel, which, value);
}

/* The side queue's only kernels are those that pace it, and they must not wait for hearth's. */
static CUresult stream_create(CUstream *stream, unsigned flags)
{
    static int n_streams;
    int part = n_streams / STREAMS % parts_count();
    int queue = n_streams++ % STREAMS;
    *stream = parts_stream(queue == QUEUE_SIDE && link_rate ? THE_REST : part, flags);
    queues[queue] = *stream;
    return CUDA_SUCCESS;
}

extern "C" void *__wrap_driver_symbol(void *library, const char *name)
{
    return !strcmp(name, "cuDeviceGetName")        ? (void *)card_name
           : !strcmp(name, "cuDeviceGetAttribute") ? (void *)card_value
           : !strcmp(name, "cuFuncSetAttribute")   ? (void *)set_kernel
           : !strcmp(name, "cuStreamCreate")       ? (void *)stream_create
                                                   : __real_driver_symbol(library, name);
}

/* ---- In place of the module's own */

static thread_local bool recording;

static gpu *open_card(int index, gpu_facts *facts, char *why, size_t why_bytes)
{
    gpu *g = real_runtime.open(index, facts, why, why_bytes);
    if (g)
        crowd_start();
    if (g && link_rate) /* as hearth's kernels have it, or it could not share a multiprocessor */
        cudaFuncSetAttribute(stage_at_pace, cudaFuncAttributePreferredSharedMemoryCarveout, 100);
    return g;
}

static void close_card(gpu *g, bool resets)
{
    crowd_stop();
    real_runtime.close(g, resets);
    if (resets)
        parts_end();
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
        crowd_call();
    else if (l->kernel == KERNEL_gather && !recording)
        crowd_rest();
    if (link_rate && l->kernel == KERNEL_stage) {
        stage_at_pace<<<l->groups[0], l->threads, 0, (cudaStream_t)driver_stream_for(g, l)>>>(
            *(const staging *)l->args, link_rate);
        return;
    }
    gpu_launch padded = *l;
    padded.smem_bytes = cramped_smem(l->smem_bytes);
    real_runtime.launch(g, is_cramped ? &padded : l);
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
    crowd_call();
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
    is_cramped = setting("STAND_IN_CRAMPED", 0);
    link_rate = setting("STAND_IN_LINK_GBS", 0);
    if (double mib = setting("STAND_IN_PIN_MIB", 0))
        pin_cap_apply(r, (size_t)(mib * MIB), false);
}
