/* cuda.c - the GPU runtime on CUDA. From Hopper on, each kernel starts while the one before it
 * still runs, and fetches its weights until that one's results are ready. */
#include <cuda_runtime_api.h>

#define API(name) cuda##name
#define CAPTURE_MODE cudaStreamCaptureModeThreadLocal
#include "gpu/runtime/streams.h"

#ifndef PORTABLE_FORMS /* see cuda_kernel.h */
#define PORTABLE_FORMS 0
#endif

/* One split of the cache for all kernels, or two could not share a multiprocessor. */
static bool set_up_kernel(gpu *g, const void *kernel, gpu_facts *facts)
{
    struct cudaFuncAttributes has;
    if (!CHECK(cudaFuncGetAttributes(&has, kernel)))
        return false;
    g->overlaps = !PORTABLE_FORMS && has.ptxVersion >= 90;
    facts->matrix_tiles = !PORTABLE_FORMS && has.ptxVersion >= 80;
    return CHECK(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                      facts->local_bytes - (int)has.sharedSizeBytes)) &&
           CHECK(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout,
                                      cudaSharedmemCarveoutMaxShared));
}

static bool set_up(gpu *g, gpu_facts *facts)
{
    int driver = 0;
    struct cudaDeviceProp card;
    if (!attempt(cudaDriverGetVersion(&driver)) || !driver) {
        snprintf(g->fault, sizeof g->fault, "no NVIDIA driver is installed");
        return false;
    }
    if (!CHECK(cudaGetDeviceProperties(&card, 0)))
        return false;
    *facts = (gpu_facts){.lanes = card.warpSize,
                         .processors = card.multiProcessorCount,
                         .local_bytes = (int)card.sharedMemPerBlockOptin,
                         .square_tiles = PORTABLE_FORMS};
    snprintf(facts->name, sizeof facts->name, "%.70s (CUDA%s)", card.name,
             PORTABLE_FORMS ? ", portable forms" : "");
    snprintf(facts->architecture, sizeof facts->architecture, "sm_%d%d", card.major, card.minor);
    snprintf(facts->driver, sizeof facts->driver, "NVIDIA, for CUDA %d.%d", driver / 1000,
             driver % 1000 / 10);
    for (int i = 0; i < KERNEL_COUNT; i++)
        if (!set_up_kernel(g, *kernels[i], facts))
            return false;
    return true;
}

static cudaError_t alloc_shared(void **memory, size_t bytes)
{
    return cudaHostAlloc(memory, bytes, cudaHostAllocMapped);
}

static cudaError_t free_shared(void *memory)
{
    return cudaFreeHost(memory);
}

static cudaError_t register_pages(void *pages, size_t bytes, bool writable)
{
    return cudaHostRegister(pages, bytes,
                            cudaHostRegisterMapped | (writable ? 0 : cudaHostRegisterReadOnly));
}

static void streams_launch(gpu *g, const gpu_launch *l)
{
    cudaLaunchAttribute early = {.id = cudaLaunchAttributeProgrammaticStreamSerialization,
                                 .val.programmaticStreamSerializationAllowed = 1};
    cudaLaunchConfig_t config = {
        .gridDim = {(unsigned)l->groups[0], (unsigned)l->groups[1], (unsigned)l->groups[2]},
        .blockDim = {(unsigned)l->threads, 1, 1},
        .dynamicSmemBytes = (size_t)l->local_bytes,
        .stream = g->queues[QUEUE_MAIN],
        .attrs = &early,
        .numAttrs = g->overlaps,
    };
    void *arguments[] = {(void *)l->args, (void *)&l->stamp};
    CHECK(cudaLaunchKernelExC(&config, *kernels[l->kernel], arguments));
}
