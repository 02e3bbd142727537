/* This compiles only if our declarations agree with the headers of HIP 5, whose calls later
 * libraries keep, and links only if the library has every name that we import. It is never run. */
#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>

#include "same.h"

#ifndef hipHostRegisterReadOnly /* older headers lack the name */
#define hipHostRegisterReadOnly 8
#endif

#define COMMON_VALUE(ours, value, cuda, hip) SAME_VALUE(ours, value, hip)
COMMON_CONSTANTS(COMMON_VALUE)
HIP_CONSTANTS(SAME_VALUE)

SAME_SIZE(hip_properties, hipDeviceProp_t)
SAME_FIELD(hip_properties, architecture, hipDeviceProp_t, gcnArchName)

SAME_SIZE(driver_status, hipError_t)
SAME_SIZE(card_attribute, hipDeviceAttribute_t)
SAME_SIZE(capture_mode, hipStreamCaptureMode)
SAME_SIZE(card_address, hipDeviceptr_t)
#define driver_status hipError_t
#define card_attribute hipDeviceAttribute_t
#define capture_mode hipStreamCaptureMode
#define card_address hipDeviceptr_t
#define copy_source void *
#define driver_module hipModule_t
#define driver_function hipFunction_t
#define driver_stream hipStream_t
#define driver_event hipEvent_t
#define driver_graph hipGraph_t
#define driver_executable hipGraphExec_t
#define hip_properties hipDeviceProp_t

#define SAME_COMMON_CALL(name, cuda, hip, parameters) \
    SAME_TYPE(hipError_t, hip, parameters) NOT_RENAMED(#hip, hip)
COMMON_CALLS(SAME_COMMON_CALL)
HIP_CALLS(SAME_OWN_CALL)

#define IMPORT_COMMON(name, cuda, hip, parameters) hip,
#define IMPORT_OWN(result, name, parameters) name,
void *imports[] = {COMMON_CALLS(IMPORT_COMMON) HIP_CALLS(IMPORT_OWN)};
