/* driver_api.h - as much of NVIDIA's driver API and of AMD's HIP as hearth calls, so that it builds
 * without their headers. tests/driver_api compares all of it with those. */
#pragma once
#include <stddef.h>

typedef int driver_status; /* 0 is success */
typedef int card_attribute, function_attribute, capture_mode;
typedef const void *copy_source;
typedef char *card_address; /* CUDA has it as an integer, which a call passes in the same way */
typedef struct driver_context_ *driver_context;
typedef struct driver_module_ *driver_module;
typedef struct driver_function_ *driver_function;
typedef struct driver_stream_ *driver_stream;
typedef struct driver_event_ *driver_event;
typedef struct driver_graph_ *driver_graph;
typedef struct driver_executable_ *driver_executable;

typedef struct {
    int id;
    union {
        _Alignas(8) char bytes[64];
        int allowed;
    } value;
} cuda_launch_attribute;

typedef struct {
    unsigned groups[3], threads[3], smem_bytes;
    driver_stream stream;
    cuda_launch_attribute *attributes;
    unsigned n_attributes;
} cuda_launch_config;

/* In the layout of HIP 5, which later libraries keep under the call's plain name. */
typedef struct {
    _Alignas(8) char before[396];
    char architecture[256];
    char after[140];
} hip_properties;

/* clang-format off */

/* X(our name, CUDA's, HIP's, parameters) */
#define COMMON_CALLS(X)                                                                                        \
    X(init, cuInit, hipInit, (unsigned flags))                                                                 \
    X(version, cuDriverGetVersion, hipRuntimeGetVersion, (int *version))                                       \
    X(card_count, cuDeviceGetCount, hipGetDeviceCount, (int *count))                                           \
    X(card_at, cuDeviceGet, hipDeviceGet, (int *card, int index))                                              \
    X(card_name, cuDeviceGetName, hipDeviceGetName, (char *name, int bytes, int card))                         \
    X(card_bytes, cuDeviceTotalMem_v2, hipDeviceTotalMem, (size_t *bytes, int card))                           \
    X(card_value, cuDeviceGetAttribute, hipDeviceGetAttribute, (int *value, card_attribute which, int card))   \
    X(card_pci_address, cuDeviceGetPCIBusId, hipDeviceGetPCIBusId, (char *text, int bytes, int card))          \
    X(module_load, cuModuleLoadData, hipModuleLoadData, (driver_module *module, const void *image))            \
    X(module_unload, cuModuleUnload, hipModuleUnload, (driver_module module))                                  \
    X(module_function, cuModuleGetFunction, hipModuleGetFunction,                                              \
      (driver_function *function, driver_module module, const char *name))                                     \
    X(vram_info, cuMemGetInfo_v2, hipMemGetInfo, (size_t *free_bytes, size_t *total_bytes))                    \
    X(vram_alloc, cuMemAlloc_v2, hipMalloc, (card_address *memory, size_t bytes))                              \
    X(vram_free, cuMemFree_v2, hipFree, (card_address memory))                                                 \
    X(host_alloc, cuMemHostAlloc, hipHostMalloc, (void **memory, size_t bytes, unsigned flags))                \
    X(host_free, cuMemFreeHost, hipHostFree, (void *memory))                                                   \
    X(host_register, cuMemHostRegister_v2, hipHostRegister, (void *pages, size_t bytes, unsigned flags))       \
    X(host_unregister, cuMemHostUnregister, hipHostUnregister, (void *pages))                                  \
    X(host_address, cuMemHostGetDevicePointer_v2, hipHostGetDevicePointer,                                     \
      (card_address *on_card, void *pages, unsigned flags))                                                    \
    X(copy_to_card, cuMemcpyHtoDAsync_v2, hipMemcpyHtoDAsync,                                                  \
      (card_address to, copy_source from, size_t bytes, driver_stream stream))                                 \
    X(copy_to_host, cuMemcpyDtoHAsync_v2, hipMemcpyDtoHAsync,                                                  \
      (void *to, card_address from, size_t bytes, driver_stream stream))                                       \
    X(copy_on_card, cuMemcpyDtoDAsync_v2, hipMemcpyDtoDAsync,                                                  \
      (card_address to, card_address from, size_t bytes, driver_stream stream))                                \
    X(fill, cuMemsetD8Async, hipMemsetD8Async,                                                                 \
      (card_address memory, unsigned char value, size_t bytes, driver_stream stream))                          \
    X(stream_create, cuStreamCreate, hipStreamCreateWithFlags, (driver_stream *stream, unsigned flags))        \
    X(stream_destroy, cuStreamDestroy_v2, hipStreamDestroy, (driver_stream stream))                            \
    X(stream_query, cuStreamQuery, hipStreamQuery, (driver_stream stream))                                     \
    X(stream_synchronize, cuStreamSynchronize, hipStreamSynchronize, (driver_stream stream))                   \
    X(stream_wait_event, cuStreamWaitEvent, hipStreamWaitEvent,                                                \
      (driver_stream stream, driver_event event, unsigned flags))                                              \
    X(event_create, cuEventCreate, hipEventCreateWithFlags, (driver_event *event, unsigned flags))             \
    X(event_destroy, cuEventDestroy_v2, hipEventDestroy, (driver_event event))                                 \
    X(event_record, cuEventRecord, hipEventRecord, (driver_event event, driver_stream stream))                 \
    X(begin_capture, cuStreamBeginCapture_v2, hipStreamBeginCapture, (driver_stream stream, capture_mode mode)) \
    X(end_capture, cuStreamEndCapture, hipStreamEndCapture, (driver_stream stream, driver_graph *graph))       \
    X(graph_destroy, cuGraphDestroy, hipGraphDestroy, (driver_graph graph))                                    \
    X(graph_instantiate, cuGraphInstantiateWithFlags, hipGraphInstantiateWithFlags,                            \
      (driver_executable *executable, driver_graph graph, unsigned long long flags))                           \
    X(graph_launch, cuGraphLaunch, hipGraphLaunch, (driver_executable executable, driver_stream stream))       \
    X(executable_destroy, cuGraphExecDestroy, hipGraphExecDestroy, (driver_executable executable))

/* X(result, name, parameters) */
#define CUDA_CALLS(X)                                                                                          \
    X(driver_status, cuGetErrorString, (driver_status status, const char **text))                              \
    X(driver_status, cuDevicePrimaryCtxRetain, (driver_context *context, int card))                            \
    X(driver_status, cuDevicePrimaryCtxRelease_v2, (int card))                                                 \
    X(driver_status, cuCtxSetCurrent, (driver_context context))                                                \
    X(driver_status, cuFuncGetAttribute, (int *value, function_attribute which, driver_function function))     \
    X(driver_status, cuFuncSetAttribute, (driver_function function, function_attribute which, int value))      \
    X(driver_status, cuLaunchKernelEx,                                                                         \
      (const cuda_launch_config *config, driver_function function, void **arguments, void **extra))

#define HIP_CALLS(X)                                                                                           \
    X(const char *, hipGetErrorString, (driver_status status))                                                 \
    X(driver_status, hipGetDeviceProperties, (hip_properties *properties, int card))                           \
    X(driver_status, hipSetDevice, (int card))                                                                 \
    X(driver_status, hipDeviceReset, (void))                                                                   \
    X(driver_status, hipModuleLaunchKernel,                                                                    \
      (driver_function function, unsigned groups_x, unsigned groups_y, unsigned groups_z, unsigned threads_x,  \
       unsigned threads_y, unsigned threads_z, unsigned smem_bytes, driver_stream stream, void **arguments,    \
       void **extra))

/* X(our name, value, CUDA's, HIP's) */
#define COMMON_CONSTANTS(X)                                                                                    \
    X(STATUS_NO_CARD, 100, CUDA_ERROR_NO_DEVICE, hipErrorNoDevice)                                             \
    X(STATUS_NO_CODE, 209, CUDA_ERROR_NO_BINARY_FOR_GPU, hipErrorNoBinaryForGpu)                               \
    X(STATUS_NOT_FOUND, 500, CUDA_ERROR_NOT_FOUND, hipErrorNotFound)                                           \
    X(STATUS_NOT_READY, 600, CUDA_ERROR_NOT_READY, hipErrorNotReady)                                           \
    X(STATUS_REGISTERED, 712, CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, hipErrorHostMemoryAlreadyRegistered)  \
    X(HOST_ALLOC_PORTABLE, 1, CU_MEMHOSTALLOC_PORTABLE, hipHostMallocPortable)                                 \
    X(HOST_ALLOC_MAPPED, 2, CU_MEMHOSTALLOC_DEVICEMAP, hipHostMallocMapped)                                    \
    X(REGISTER_PORTABLE, 1, CU_MEMHOSTREGISTER_PORTABLE, hipHostRegisterPortable)                              \
    X(REGISTER_MAPPED, 2, CU_MEMHOSTREGISTER_DEVICEMAP, hipHostRegisterMapped)                                 \
    X(REGISTER_READ_ONLY, 8, CU_MEMHOSTREGISTER_READ_ONLY, hipHostRegisterReadOnly)                            \
    X(STREAM_NON_BLOCKING, 1, CU_STREAM_NON_BLOCKING, hipStreamNonBlocking)                                    \
    X(EVENT_WITHOUT_TIME, 2, CU_EVENT_DISABLE_TIMING, hipEventDisableTiming)                                   \
    X(CAPTURE_RELAXED, 2, CU_STREAM_CAPTURE_MODE_RELAXED, hipStreamCaptureModeRelaxed)

/* X(our name, value, theirs) */
#define CUDA_CONSTANTS(X)                                                                                      \
    X(CUDA_WARP_SIZE, 10, CU_DEVICE_ATTRIBUTE_WARP_SIZE)                                                       \
    X(CUDA_PROCESSORS, 16, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)                                           \
    X(CUDA_WATCHDOG, 17, CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT)                                              \
    X(CUDA_INTEGRATED, 18, CU_DEVICE_ATTRIBUTE_INTEGRATED)                                                     \
    X(CUDA_MAJOR, 75, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)                                            \
    X(CUDA_MINOR, 76, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)                                            \
    X(CUDA_SMEM_BYTES, 97, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)                              \
    X(CUDA_FIXED_SMEM, 1, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)                                                 \
    X(CUDA_PTX_VERSION, 5, CU_FUNC_ATTRIBUTE_PTX_VERSION)                                                      \
    X(CUDA_MOST_LAUNCH_SMEM, 8, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)                               \
    X(CUDA_CARVEOUT, 9, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT)                                    \
    X(CUDA_CARVEOUT_MOST_SMEM, 100, CU_SHAREDMEM_CARVEOUT_MAX_SHARED)                                          \
    X(CUDA_START_EARLY, 6, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)

#define HIP_CONSTANTS(X)                                                                                       \
    X(HIP_INTEGRATED, 16, hipDeviceAttributeIntegrated)                                                        \
    X(HIP_PROCESSORS, 63, hipDeviceAttributeMultiprocessorCount)                                               \
    X(HIP_SMEM_BYTES, 74, hipDeviceAttributeMaxSharedMemoryPerBlock)                                           \
    X(HIP_WARP_SIZE, 87, hipDeviceAttributeWarpSize)                                                           \
    X(HIP_HOST_ALLOC_COHERENT, 0x40000000, hipHostMallocCoherent)

#define DRIVER_CONSTANT(name, value, ...) name = value,
enum { COMMON_CONSTANTS(DRIVER_CONSTANT) CUDA_CONSTANTS(DRIVER_CONSTANT) HIP_CONSTANTS(DRIVER_CONSTANT) };

#define COMMON_CALL(name, cuda, hip, parameters) driver_status (*name) parameters;
#define OWN_CALL(result, name, parameters) result (*name) parameters;
typedef struct { COMMON_CALLS(COMMON_CALL) CUDA_CALLS(OWN_CALL) HIP_CALLS(OWN_CALL) } driver_api;

/* clang-format on */
