/* hip_on_cuda.c - as much of HIP as runtime/hip.c uses, over NVIDIA's driver or the fake one, so
 * that those can test it. The linker's --wrap puts it in the place of the library. The card poses
 * as one with AMD's 64 KiB of shared memory. */
#include <stdio.h>
#include <string.h>

#include "../wrap.h"
#include "base/system.h"
#include "gpu/runtime.h"
#include "gpu/runtime/driver_api.h"

enum { AMD_SMEM_BYTES = 64 << 10, HIP_VERSION = 60400000 };

static driver_api cuda;
static driver_context contexts[MODULE_MAX_CARDS];
static _Thread_local int current_card;

static driver_status version(int *number)
{
    *number = HIP_VERSION;
    return 0;
}

static const char *error_string(driver_status status)
{
    const char *text;
    return cuda.cuGetErrorString(status, &text) ? "unknown error" : text;
}

static driver_status set_card(int card)
{
    current_card = card;
    driver_status status =
        contexts[card] ? 0 : cuda.cuDevicePrimaryCtxRetain(&contexts[card], card);
    return status ? status : cuda.cuCtxSetCurrent(contexts[card]);
}

static driver_status reset_card(void)
{
    contexts[current_card] = NULL;
    return cuda.cuDevicePrimaryCtxRelease_v2(current_card);
}

static driver_status card_value(int *value, card_attribute which, int card)
{
    *value = AMD_SMEM_BYTES;
    return which == HIP_SMEM_BYTES   ? 0
           : which == HIP_INTEGRATED ? cuda.card_value(value, CUDA_INTEGRATED, card)
           : which == HIP_PROCESSORS ? cuda.card_value(value, CUDA_PROCESSORS, card)
           : which == HIP_WARP_SIZE  ? cuda.card_value(value, CUDA_WARP_SIZE, card)
                                     : STATUS_NOT_FOUND;
}

static driver_status properties(hip_properties *has, int card)
{
    int major = 0, minor = 0;
    driver_status status =
        cuda.card_value(&major, CUDA_MAJOR, card) | cuda.card_value(&minor, CUDA_MINOR, card);
    snprintf(has->architecture, sizeof has->architecture, "sm_%d%d:xnack-", major, minor);
    return status;
}

/* CUDA has no other kind than the coherent one. */
static driver_status host_alloc(void **memory, size_t bytes, unsigned flags)
{
    return cuda.host_alloc(memory, bytes, flags ^ HIP_HOST_ALLOC_COHERENT);
}

/* Under HIP a kernel need not ask for its shared memory, so it is asked for here. */
static driver_status module_function(driver_function *function, driver_module module,
                                     const char *name)
{
    int fixed;
    driver_status status = cuda.module_function(function, module, name);
    if (!status)
        status = cuda.cuFuncGetAttribute(&fixed, CUDA_FIXED_SMEM, *function);
    return status
               ? status
               : cuda.cuFuncSetAttribute(*function, CUDA_MOST_LAUNCH_SMEM, AMD_SMEM_BYTES - fixed);
}

static driver_status launch(driver_function function, unsigned groups_x, unsigned groups_y,
                            unsigned groups_z, unsigned threads_x, unsigned threads_y,
                            unsigned threads_z, unsigned smem_bytes, driver_stream stream,
                            void **arguments, void **extra)
{
    cuda_launch_config config = {.groups = {groups_x, groups_y, groups_z},
                                 .threads = {threads_x, threads_y, threads_z},
                                 .smem_bytes = smem_bytes,
                                 .stream = stream};
    return cuda.cuLaunchKernelEx(&config, function, arguments, extra);
}

WRAP(void *, driver_library, driver_kind kind)
{
    return kind == DRIVER_HIP ? __real_driver_library(DRIVER_CUDA) : NULL;
}

WRAP(void *, driver_symbol, void *library, const char *name)
{
#define IMPORT_COMMON(own, cu, hip, parameters) cuda.own = __real_driver_symbol(library, #cu);
#define IMPORT_OWN(result, cu, parameters) cuda.cu = __real_driver_symbol(library, #cu);
    if (!cuda.init) {
        COMMON_CALLS(IMPORT_COMMON)
        CUDA_CALLS(IMPORT_OWN)
    }
    driver_api hip = cuda;
    hip.version = version;
    hip.card_value = card_value;
    hip.host_alloc = host_alloc;
    hip.module_function = module_function;
    hip.hipGetErrorString = error_string;
    hip.hipGetDeviceProperties = properties;
    hip.hipSetDevice = set_card;
    hip.hipDeviceReset = reset_card;
    hip.hipModuleLaunchKernel = launch;

#define EXPORT_COMMON(own, cu, theirs, parameters) {#theirs, hip.own},
#define EXPORT_OWN(result, theirs, parameters) {#theirs, hip.theirs},
    const struct {
        const char *name;
        void *function;
    } exports[] = {COMMON_CALLS(EXPORT_COMMON) HIP_CALLS(EXPORT_OWN)};
    for (size_t i = 0; i < COUNT_OF(exports); i++)
        if (!strcmp(exports[i].name, name))
            return exports[i].function;
    return NULL;
}
