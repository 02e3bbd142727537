# The CUDA module in the forms that gaming cards run, for a Hopper card: see stand_in.cu. Each is
# FORM/hearth-cuda.so, and `whole` is the module as it ships. Only nvcc is needed, so that the test
# machine can build these beside a program from elsewhere. tools/measure_speed.sh does.
cmake_minimum_required(VERSION 3.22)
set(CMAKE_CUDA_ARCHITECTURES 90-real)
project(stand_in LANGUAGES C CXX CUDA)
find_package(CUDAToolkit REQUIRED)

set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
include(../../cmake/kernels.cmake)
include_directories(${src})
add_compile_options(-O3)
nvcc_release(${CMAKE_CUDA_COMPILER})

# Adds FORM-images, which embeds that form's kernels for the runtime KIND.
function(add_images form kind)
    embed_images(${CMAKE_BINARY_DIR}/images/${form}.c ${kind} ${release} ${ARGN})
    add_library(${form}-images OBJECT ${CMAKE_BINARY_DIR}/images/${form}.c)
endfunction()

function(add_form form ptx)
    compile_objects(images/${form} .image SOURCES ${kernels}
        COMMAND ${CMAKE_CUDA_COMPILER} ${nvcc_options} -gencode=arch=compute_${ptx},code=sm_90 ${ARGN})
    add_images(${form} cuda ${objects})
    add_driver_module(${form} cuda ${form} $<TARGET_OBJECTS:${form}-images>)
    target_compile_options(${form} PRIVATE ${ARGN})
    set(${form}_images ${objects} PARENT_SCOPE)
endfunction()

macro(add_stand_in form ptx shared_bytes)
    add_form(${form} ${ptx} ${ARGN})
    target_sources(${form} PRIVATE stand_in.cu parts.cu pin_cap.c)
    target_compile_definitions(${form} PRIVATE STAND_IN_FORM="${form}" STAND_IN_SHARED_BYTES=${shared_bytes}
        $<$<COMPILE_LANGUAGE:C>:hearth_gpu_runtime=real_runtime>)
    target_link_libraries(${form} PRIVATE CUDA::cudart_static CUDA::cuda_driver)
    target_link_options(${form} PRIVATE LINKER:--wrap=driver_symbol)
endmacro()

add_form(whole 90)
add_stand_in(rtx30 86 101376)
add_stand_in(turing 75 65536)
add_stand_in(portable 75 65536 -DPORTABLE_FORMS=1)

# AMD's runtime, with its calls turned into CUDA's.
add_images(hip hip ${portable_images})
add_dependencies(hip-images portable-images)
add_driver_module(hip hip portable $<TARGET_OBJECTS:hip-images>)
run_hip_on_cuda(hip)

# For llama.cpp, which tools/time_llama_cpp.py runs.
add_library(preload SHARED EXCLUDE_FROM_ALL preload.cpp parts.cu)
set_target_properties(preload PROPERTIES CUDA_RUNTIME_LIBRARY Shared)
target_link_libraries(preload PRIVATE CUDA::cudart CUDA::cuda_driver ${CMAKE_DL_LIBS})
