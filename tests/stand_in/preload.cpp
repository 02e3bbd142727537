/* preload.cpp - in LD_PRELOAD, it puts another program on the stand-in, if that links CUDA's
 * runtime dynamically. The program may call stand_in_crowd. */
#include <dlfcn.h>

#include "parts.h"

extern "C" cudaError_t cudaGetDeviceProperties(cudaDeviceProp *card, int index)
{
    auto real = (decltype(cudaGetDeviceProperties) *)dlsym(RTLD_NEXT, __func__);
    cudaError_t status = real(card, index);
    card->multiProcessorCount = MULTIPROCESSORS;
    return status;
}

extern "C" cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned)
{
    *stream = parts_stream(0, CU_STREAM_NON_BLOCKING);
    return cudaSuccess;
}

extern "C" void stand_in_crowd(int works)
{
    if (works) {
        crowd_start();
        crowd_call();
    } else {
        crowd_stop();
    }
}
