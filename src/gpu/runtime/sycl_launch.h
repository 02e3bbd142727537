/* sycl_launch.h - how sycl.cpp starts a kernel. LANES is set by the build. */
#pragma once
#include <sycl/sycl.hpp>

#include "gpu/runtime.h"

/* `poll_ns` is the length of a tick of the kernel's clock: see sycl_kernel.h. */
typedef void sycl_submit(sycl::handler &handler, const gpu_launch &launch, uint32_t poll_ns);

struct sycl_kernel {
    sycl_submit *submit;
    size_t args_bytes;
};

#define DECLARE(name, needs) extern const sycl_kernel kernel_##name;
KERNELS(DECLARE)
#undef DECLARE
