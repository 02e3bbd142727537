# The CUDA module in the forms that gaming cards run, for a Hopper card: see stand_in.cu. Each is
# FORM/hearth-cuda.so, and `whole` is the module as it ships. Only nvcc is needed, so that the test
# machine can build these beside a program from elsewhere. tools/measure_speed.sh does.
cmake_minimum_required(VERSION 3.22)
set(CMAKE_CUDA_ARCHITECTURES OFF)
project(stand_in LANGUAGES C CUDA)
find_package(CUDAToolkit REQUIRED)

set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
cmake_path(SET src NORMALIZE ${CMAKE_SOURCE_DIR}/../../src)
include_directories(${src})
add_compile_options(-O3)
include(../../cmake/kernels.cmake)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CUDA)

function(add_kernels form ptx)
    add_library(${form}-kernels OBJECT ${kernels})
    target_compile_options(${form}-kernels PUBLIC
        "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;-gencode=arch=compute_${ptx}$<COMMA>code=sm_90>")
    target_compile_definitions(${form}-kernels PUBLIC ${ARGN})
    target_link_libraries(${form}-kernels PUBLIC CUDA::cudart_static)
endfunction()

function(add_module target form runtime)
    add_library(${target} MODULE ${src}/gpu/runtime/${runtime}.c)
    set_target_properties(${target} PROPERTIES PREFIX "" OUTPUT_NAME hearth-${runtime} LIBRARY_OUTPUT_DIRECTORY ${form})
    target_link_libraries(${target} PRIVATE ${form}-kernels)
endfunction()

function(add_stand_in form ptx shared_bytes)
    add_kernels(${form} ${ptx} ${ARGN})
    add_module(${form} ${form} cuda)
    target_sources(${form} PRIVATE stand_in.cu pin_cap.c)
    target_compile_definitions(${form} PRIVATE STAND_IN_FORM="${form}" STAND_IN_SHARED_BYTES=${shared_bytes}
        $<$<COMPILE_LANGUAGE:C>:hearth_gpu_runtime=real_runtime>)
    target_link_libraries(${form} PRIVATE CUDA::cuda_driver)
    target_link_options(${form} PRIVATE
        LINKER:--wrap=cudaGetDeviceProperties,--wrap=cudaStreamCreateWithFlags,--wrap=cudaDeviceReset)
endfunction()

add_kernels(whole 90)
add_module(whole whole cuda)
add_stand_in(rtx30 86 101376)
add_stand_in(turing 75 65536)
add_stand_in(portable 75 65536 PORTABLE_FORMS=1)

# AMD's runtime, over a header that maps HIP's calls to CUDA's.
add_module(hip portable hip)
target_include_directories(hip PRIVATE ../hip_on_cuda)
