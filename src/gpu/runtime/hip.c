/* hip.c - the GPU runtime on HIP, for AMD cards. */
#include <hip/hip_runtime_api.h>

#define API(name) hip##name
#define CAPTURE_MODE hipStreamCaptureModeRelaxed /* the one that HIP 7.0 promises */
#define COMPILES(needs) COVERS(HIP_FEATURES, needs)
#include "gpu/runtime/cuda_hip.h"

#ifndef hipHostRegisterReadOnly /* older headers lack the name */
#define hipHostRegisterReadOnly 8
#endif

static const char *why_no_card(hipError_t status)
{
    (void)status;
    return "no AMD card was found; is the amdgpu driver loaded, and may you use /dev/kfd?";
}

static hipError_t describe(int index, gpu_listing *card)
{
    hipDeviceProp_t has = {0};
    hipError_t status = hipGetDeviceProperties(&has, index);
    *card = (gpu_listing){.vram_bytes = has.totalGlobalMem, .integrated = has.integrated};
    snprintf(card->name, sizeof card->name, "%.90s", has.name);
    return status;
}

static bool has_kernels(gpu *g, const gpu_facts *facts)
{
    for (int i = 0; i < KERNEL_COUNT; i++) {
        hipFuncAttributes has;
        if (kernels[i] && !attempt(hipFuncGetAttributes(&has, *kernels[i]))) {
            snprintf(g->fault, sizeof g->fault,
                     "this build has no kernels for %s; add it to HEARTH_HIP_ARCHITECTURES",
                     facts->architecture);
            return false;
        }
    }
    return true;
}

static bool set_up(gpu *g, gpu_facts *facts)
{
    int version = 0;
    hipDeviceProp_t card;
    if (!CHECK(hipGetDeviceProperties(&card, g->index)) || !CHECK(hipRuntimeGetVersion(&version)))
        return false;
    *facts = (gpu_facts){.lanes = card.warpSize,
                         .processors = card.multiProcessorCount,
                         .smem_bytes = (int)card.sharedMemPerBlock,
                         .features = HIP_FEATURES};
    attempt(hipDeviceGetPCIBusId(facts->pci_address, sizeof facts->pci_address, g->index));
    snprintf(facts->name, sizeof facts->name, "%.80s (HIP)", card.name);
    snprintf(facts->architecture, sizeof facts->architecture, "%.*s",
             (int)strcspn(card.gcnArchName, ":"), card.gcnArchName); /* features follow a colon */
    snprintf(facts->driver, sizeof facts->driver, "HIP %d.%d", version / 10000000,
             version / 100000 % 100);
    return has_kernels(g, facts);
}

/* Coherent memory is not cached by the card, so a running kernel and the host can talk in it. */
static hipError_t alloc_pinned(void **memory, size_t bytes)
{
    return hipHostMalloc(memory, bytes, hipHostMallocMapped | hipHostMallocCoherent);
}

static hipError_t free_pinned(void *memory)
{
    return hipHostFree(memory);
}

static hipError_t register_pages(void *pages, size_t bytes, bool writable)
{
    return hipHostRegister(pages, bytes,
                           hipHostRegisterMapped | (writable ? 0 : hipHostRegisterReadOnly));
}

static void runtime_launch(gpu *g, const gpu_launch *l)
{
    dim3 groups = {(unsigned)l->groups[0], (unsigned)l->groups[1], (unsigned)l->groups[2]};
    dim3 threads = {(unsigned)l->threads, 1, 1};
    void *arguments[] = {(void *)l->args, (void *)&l->stamp};
    CHECK(hipLaunchKernel(*kernels[l->kernel], groups, threads, arguments, (size_t)l->smem_bytes,
                          g->queues[QUEUE_MAIN]));
}
