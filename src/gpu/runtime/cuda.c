/* cuda.c - the GPU runtime on CUDA. From Hopper on, each kernel starts while the one before it
 * still runs, and fetches its weights until that one's results are ready. */
#include <cuda_runtime_api.h>

#define API(name) cuda##name
#define CAPTURE_MODE cudaStreamCaptureModeThreadLocal
#define COMPILES(needs) 1
#include "gpu/runtime/cuda_hip.h"

#ifndef PORTABLE_FORMS /* see cuda_kernel.h */
#define PORTABLE_FORMS 0
#endif

static const char *why_no_card(cudaError_t status)
{
    int driver = 0;
    return attempt(cudaDriverGetVersion(&driver)) && driver ? cudaGetErrorString(status)
                                                            : "no NVIDIA driver is installed";
}

static cudaError_t describe(int index, gpu_listing *card)
{
    struct cudaDeviceProp has = {0};
    cudaError_t status = cudaGetDeviceProperties(&has, index);
    *card = (gpu_listing){.vram_bytes = has.totalGlobalMem, .integrated = has.integrated};
    snprintf(card->name, sizeof card->name, "%.90s", has.name);
    return status;
}

/* One split of the cache for all kernels, or two could not share a multiprocessor. */
static bool set_up_kernel(gpu *g, const void *kernel, gpu_facts *facts)
{
    struct cudaFuncAttributes has;
    cudaError_t status = cudaFuncGetAttributes(&has, kernel);
    if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction)
        snprintf(g->fault, sizeof g->fault,
                 "this build has no kernels for %s; HEARTH_CUDA_ARCHITECTURES takes 75 and later",
                 facts->architecture);
    if (!attempt(status))
        return check(g, status, "cudaFuncGetAttributes");
    g->overlaps = !PORTABLE_FORMS && has.ptxVersion >= 90;
    facts->features = CUDA_FEATURES(PORTABLE_FORMS ? 0 : 10 * has.ptxVersion);
    return CHECK(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                      facts->smem_bytes - (int)has.sharedSizeBytes)) &&
           CHECK(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout,
                                      cudaSharedmemCarveoutMaxShared));
}

/* A kernel's first launch can cost VRAM, as when the driver enlarges every thread's stack. So each
 * is launched now, before the experts take what is left, in the shape that cuda_kernel.h ignores.
 */
static bool launch_idly(gpu *g, gpu_facts *facts)
{
    static char zeros[4096]; /* the most that a kernel's arguments may take */
    size_t before, after, total;
    runtime_memory(g, &before, &total);
    for (int i = 0; i < KERNEL_COUNT; i++)
        CHECK(cudaLaunchKernel(*kernels[i], (dim3){1, 1, 1}, (dim3){1, 1, 2},
                               (void *[]){zeros, zeros}, 0, g->queues[QUEUE_MAIN]));
    runtime_wait(g, QUEUE_MAIN);
    runtime_memory(g, &after, &total);
    facts->launch_bytes = before - MIN(after, before);
    return !runtime_fault(g);
}

static bool set_up(gpu *g, gpu_facts *facts)
{
    int driver = 0, watchdog = 0;
    struct cudaDeviceProp card;
    if (!CHECK(cudaDriverGetVersion(&driver)) || !CHECK(cudaGetDeviceProperties(&card, g->index)) ||
        !CHECK(cudaDeviceGetAttribute(&watchdog, cudaDevAttrKernelExecTimeout, g->index)))
        return false;
    *facts = (gpu_facts){.has_watchdog = watchdog,
                         .lanes = card.warpSize,
                         .processors = card.multiProcessorCount,
                         .smem_bytes = (int)card.sharedMemPerBlockOptin};
    attempt(cudaDeviceGetPCIBusId(facts->pci_address, sizeof facts->pci_address, g->index));
    snprintf(facts->name, sizeof facts->name, "%.70s (CUDA%s)", card.name,
             PORTABLE_FORMS ? ", portable forms" : "");
    snprintf(facts->architecture, sizeof facts->architecture, "sm_%d%d", card.major, card.minor);
    snprintf(facts->driver, sizeof facts->driver, "NVIDIA, for CUDA %d.%d", driver / 1000,
             driver % 1000 / 10);
    for (int i = 0; i < KERNEL_COUNT; i++)
        if (!set_up_kernel(g, *kernels[i], facts))
            return false;
    return launch_idly(g, facts);
}

static cudaError_t alloc_pinned(void **memory, size_t bytes)
{
    return cudaHostAlloc(memory, bytes, cudaHostAllocMapped);
}

static cudaError_t free_pinned(void *memory)
{
    return cudaFreeHost(memory);
}

static cudaError_t register_pages(void *pages, size_t bytes, bool writable)
{
    return cudaHostRegister(pages, bytes,
                            cudaHostRegisterMapped | (writable ? 0 : cudaHostRegisterReadOnly));
}

static void runtime_launch(gpu *g, const gpu_launch *l)
{
    cudaLaunchAttribute early = {.id = cudaLaunchAttributeProgrammaticStreamSerialization,
                                 .val.programmaticStreamSerializationAllowed = 1};
    cudaLaunchConfig_t config = {
        .gridDim = {(unsigned)l->groups[0], (unsigned)l->groups[1], (unsigned)l->groups[2]},
        .blockDim = {(unsigned)l->threads, 1, 1},
        .dynamicSmemBytes = (size_t)l->smem_bytes,
        .stream = g->queues[QUEUE_MAIN],
        .attrs = &early,
        .numAttrs = g->overlaps,
    };
    void *arguments[] = {(void *)l->args, (void *)&l->stamp};
    CHECK(cudaLaunchKernelExC(&config, *kernels[l->kernel], arguments));
}
