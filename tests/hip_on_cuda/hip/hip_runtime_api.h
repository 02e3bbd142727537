/* hip_runtime_api.h - as much of HIP as runtime/hip.c uses, over CUDA's runtime, so that an NVIDIA
 * card can test that file. The card poses as one with AMD's 64 KiB of shared memory. */
#pragma once
#include <cuda_runtime_api.h>
#include <stdio.h>

#define hipDeviceGetPCIBusId cudaDeviceGetPCIBusId
#define hipDeviceReset cudaDeviceReset
#define hipError_t cudaError_t
#define hipErrorNotReady cudaErrorNotReady
#define hipEvent_t cudaEvent_t
#define hipEventCreateWithFlags cudaEventCreateWithFlags
#define hipEventDestroy cudaEventDestroy
#define hipEventDisableTiming cudaEventDisableTiming
#define hipEventRecord cudaEventRecord
#define hipFree cudaFree
#define hipGetDeviceCount cudaGetDeviceCount
#define hipGetErrorString cudaGetErrorString
#define hipGetLastError cudaGetLastError
#define hipGraph_t cudaGraph_t
#define hipGraphDestroy cudaGraphDestroy
#define hipGraphExec_t cudaGraphExec_t
#define hipGraphExecDestroy cudaGraphExecDestroy
#define hipGraphInstantiateWithFlags cudaGraphInstantiateWithFlags
#define hipGraphLaunch cudaGraphLaunch
#define hipHostFree cudaFreeHost
#define hipHostGetDevicePointer cudaHostGetDevicePointer
#define hipHostMalloc cudaHostAlloc
#define hipHostMallocCoherent 0 /* CUDA has no other kind */
#define hipHostMallocMapped cudaHostAllocMapped
#define hipHostRegister cudaHostRegister
#define hipHostRegisterMapped cudaHostRegisterMapped
#define hipHostRegisterReadOnly cudaHostRegisterReadOnly
#define hipHostUnregister cudaHostUnregister
#define hipLaunchKernel cudaLaunchKernel
#define hipMalloc cudaMalloc
#define hipMemcpyAsync cudaMemcpyAsync
#define hipMemcpyDefault cudaMemcpyDefault
#define hipMemGetInfo cudaMemGetInfo
#define hipMemsetAsync cudaMemsetAsync
#define hipRuntimeGetVersion cudaRuntimeGetVersion
#define hipSetDevice cudaSetDevice
#define hipStream_t cudaStream_t
#define hipStreamBeginCapture cudaStreamBeginCapture
#define hipStreamCaptureModeRelaxed cudaStreamCaptureModeRelaxed
#define hipStreamCreateWithFlags cudaStreamCreateWithFlags
#define hipStreamDestroy cudaStreamDestroy
#define hipStreamEndCapture cudaStreamEndCapture
#define hipStreamNonBlocking cudaStreamNonBlocking
#define hipStreamQuery cudaStreamQuery
#define hipStreamSynchronize cudaStreamSynchronize
#define hipStreamWaitEvent cudaStreamWaitEvent

enum { AMD_LOCAL_BYTES = 64 << 10 };

typedef struct {
    char name[256], gcnArchName[256];
    int warpSize, multiProcessorCount, integrated;
    size_t sharedMemPerBlock, totalGlobalMem;
} hipDeviceProp_t;

static inline hipError_t hipGetDeviceProperties(hipDeviceProp_t *card, int index)
{
    struct cudaDeviceProp real = {0};
    hipError_t status = cudaGetDeviceProperties(&real, index);
    *card = (hipDeviceProp_t){.warpSize = real.warpSize,
                              .multiProcessorCount = real.multiProcessorCount,
                              .sharedMemPerBlock = AMD_LOCAL_BYTES,
                              .totalGlobalMem = real.totalGlobalMem};
    snprintf(card->name, sizeof card->name, "%s", real.name);
    snprintf(card->gcnArchName, sizeof card->gcnArchName, "sm_%d%d:xnack-", real.major, real.minor);
    return status;
}

typedef struct cudaFuncAttributes hipFuncAttributes;

/* Under HIP a kernel need not ask for its shared memory, so it is asked for here. */
static inline hipError_t hipFuncGetAttributes(hipFuncAttributes *has, const void *kernel)
{
    hipError_t status = cudaFuncGetAttributes(has, kernel);
    return status ? status
                  : cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                         AMD_LOCAL_BYTES - (int)has->sharedSizeBytes);
}
