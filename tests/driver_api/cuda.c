/* This compiles only if our declarations agree with cuda.h, and links only if NVIDIA's stub of the
 * driver has every name that we import. It is never run. */
#include <cuda.h>

#include "same.h"

#define COMMON_VALUE(ours, value, cuda, hip) SAME_VALUE(ours, value, cuda)
COMMON_CONSTANTS(COMMON_VALUE)
CUDA_CONSTANTS(SAME_VALUE)

SAME_SIZE(cuda_launch_attribute, CUlaunchAttribute)
SAME_FIELD(cuda_launch_attribute, id, CUlaunchAttribute, id)
SAME_FIELD(cuda_launch_attribute, value.allowed, CUlaunchAttribute,
           value.programmaticStreamSerializationAllowed)
SAME_SIZE(cuda_launch_config, CUlaunchConfig)
SAME_FIELD(cuda_launch_config, groups[0], CUlaunchConfig, gridDimX)
SAME_FIELD(cuda_launch_config, groups[1], CUlaunchConfig, gridDimY)
SAME_FIELD(cuda_launch_config, groups[2], CUlaunchConfig, gridDimZ)
SAME_FIELD(cuda_launch_config, threads[0], CUlaunchConfig, blockDimX)
SAME_FIELD(cuda_launch_config, threads[1], CUlaunchConfig, blockDimY)
SAME_FIELD(cuda_launch_config, threads[2], CUlaunchConfig, blockDimZ)
SAME_FIELD(cuda_launch_config, smem_bytes, CUlaunchConfig, sharedMemBytes)
SAME_FIELD(cuda_launch_config, stream, CUlaunchConfig, hStream)
SAME_FIELD(cuda_launch_config, attributes, CUlaunchConfig, attrs)
SAME_FIELD(cuda_launch_config, n_attributes, CUlaunchConfig, numAttrs)

SAME_SIZE(driver_status, CUresult)
SAME_SIZE(card_attribute, CUdevice_attribute)
SAME_SIZE(function_attribute, CUfunction_attribute)
SAME_SIZE(capture_mode, CUstreamCaptureMode)
SAME_SIZE(card_address, CUdeviceptr)
#define driver_status CUresult
#define card_attribute CUdevice_attribute
#define function_attribute CUfunction_attribute
#define capture_mode CUstreamCaptureMode
#define card_address CUdeviceptr
#define driver_context CUcontext
#define driver_module CUmodule
#define driver_function CUfunction
#define driver_stream CUstream
#define driver_event CUevent
#define driver_graph CUgraph
#define driver_executable CUgraphExec
#define cuda_launch_config CUlaunchConfig

#define SAME_COMMON_CALL(name, cuda, hip, parameters) \
    SAME_TYPE(CUresult, cuda, parameters) NOT_RENAMED(#cuda, cuda)
COMMON_CALLS(SAME_COMMON_CALL)
CUDA_CALLS(SAME_OWN_CALL)

#define IMPORT_COMMON(name, cuda, hip, parameters) cuda,
#define IMPORT_OWN(result, name, parameters) name,
void *imports[] = {COMMON_CALLS(IMPORT_COMMON) CUDA_CALLS(IMPORT_OWN)};
