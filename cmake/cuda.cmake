# The module for NVIDIA cards.
option(HEARTH_CUDA "Build the CUDA module if there is a compiler" ON)
set(HEARTH_CUDA_ARCHITECTURES "" CACHE STRING "Such as 86;120. By default those of this machine's cards, or else all")

if(HEARTH_CUDA)
    include(CheckLanguage)
    check_language(CUDA)
endif()
if(NOT HEARTH_CUDA OR NOT CMAKE_CUDA_COMPILER)
    return()
endif()

execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                OUTPUT_VARIABLE cards ERROR_QUIET)
string(REPLACE "." "" cards "${cards}")
string(REPLACE "\n" ";" cards "${cards}")
list(FILTER cards INCLUDE REGEX "^(75|[89][0-9]|[1-9][0-9][0-9])$") # an older one may drive the screen
list(REMOVE_DUPLICATES cards)
if(NOT HEARTH_CUDA_ARCHITECTURES AND cards)
    set(HEARTH_CUDA_ARCHITECTURES ${cards})
elseif(NOT HEARTH_CUDA_ARCHITECTURES)
    execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE known)
    string(REGEX MATCHALL "sm_(75|86|89|90|120)\n" known "${known}") # 120 needs CUDA 12.8
    string(REGEX MATCHALL "[0-9]+" HEARTH_CUDA_ARCHITECTURES "${known}")
endif()

list(TRANSFORM HEARTH_CUDA_ARCHITECTURES REPLACE ".+" "-gencode=arch=compute_\\0,code=sm_\\0" OUTPUT_VARIABLE codes)
check_kernel_compiler(CUDA ${CMAKE_CUDA_COMPILER} -x cu ${codes} -fatbin -o ${CMAKE_BINARY_DIR}/check.fatbin)
if(NOT compiles)
    return()
endif()

# Machine code only: a driver may refuse PTX, or take minutes over it.
list(TRANSFORM HEARTH_CUDA_ARCHITECTURES APPEND -real OUTPUT_VARIABLE CMAKE_CUDA_ARCHITECTURES)
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)
set(CMAKE_CUDA_FLAGS_RELEASE "-O3")

# A source has one language in CMake, so CUDA gets each kernel through a file of one line.
foreach(kernel ${kernels})
    object_name(${kernel})
    file(CONFIGURE OUTPUT cuda/${name}.cu CONTENT "#include \"${kernel}\"\n")
    list(APPEND cuda_kernels ${CMAKE_BINARY_DIR}/cuda/${name}.cu)
endforeach()
add_library(cuda_kernels OBJECT ${cuda_kernels})
set_target_properties(cuda_kernels PROPERTIES POSITION_INDEPENDENT_CODE ON CUDA_VISIBILITY_PRESET hidden)
target_compile_options(cuda_kernels PRIVATE --fmad=false)
target_link_libraries(cuda_kernels PUBLIC CUDA::cudart_static)

add_gpu_module(cuda src/gpu/runtime/cuda.c)
target_link_libraries(hearth-cuda PRIVATE cuda_kernels)
if(cards) # without one, ./run.sh and ./test.sh need not wait for it
    add_dependencies(hearth hearth-cuda)
endif()
