#include "parts.h"

#include <atomic>
#include <thread>

static CUgreenCtx parts[MOST_PARTS], rest;
static uint4 *crowd_memory;
static int crowd_groups;

static CUgreenCtx context_of(CUdevResource *multiprocessors)
{
    CUdevResourceDesc description;
    CUgreenCtx context;
    MUST(cuDevResourceGenerateDesc(&description, multiprocessors, 1));
    MUST(cuGreenCtxCreate(&context, description, 0, CU_GREEN_CTX_DEFAULT_STREAM));
    return context;
}

int parts_count()
{
    return setting("STAND_IN_CARDS", 1) > 1 ? MOST_PARTS : 1;
}

static void cut_card()
{
    CUdevResource all, ours[MOST_PARTS], others;
    unsigned count = parts_count();
    MUST(cudaMalloc(&crowd_memory, CROWD_BYTES));
    MUST(cuDeviceGetDevResource(0, &all, CU_DEV_RESOURCE_TYPE_SM));
    MUST(cuDevSmResourceSplitByCount(ours, &count, &all, &others, 0, MULTIPROCESSORS));
    MUST((int)count != parts_count());
    for (unsigned i = 0; i < count; i++)
        parts[i] = context_of(&ours[i]);
    rest = context_of(&others);
    crowd_groups = 2 * (int)others.sm.smCount;
}

CUstream parts_stream(int part, unsigned flags)
{
    CUstream stream;
    if (!rest)
        cut_card();
    MUST(cuGreenCtxStreamCreate(&stream, part == THE_REST ? rest : parts[part], flags, 0));
    return stream;
}

/* These contexts, and the crowd's runtime, would keep the card's alive. */
void parts_end()
{
    for (int i = 0; i < parts_count(); i++)
        MUST(cuGreenCtxDestroy(parts[i]));
    MUST(cuGreenCtxDestroy(rest));
    rest = NULL;
    MUST(cudaDeviceReset());
}

/* ---- The crowd */

static std::atomic<bool> crowd_wanted, crowd_running, closing;
static std::thread crowd_thread;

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

void crowd_start()
{
    closing = crowd_wanted = false;
    if (parts_count() == 1 && setting("STAND_IN_CROWD", 1) && !crowd_thread.joinable())
        crowd_thread = std::thread(keep_crowding);
}

void crowd_stop()
{
    closing = true;
    if (crowd_thread.joinable())
        crowd_thread.join();
}

void crowd_call()
{
    crowd_wanted = true;
    while (crowd_thread.joinable() && !crowd_running)
        std::this_thread::yield();
}

void crowd_rest()
{
    crowd_wanted = false;
}
