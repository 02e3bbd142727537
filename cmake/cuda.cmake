# The module for NVIDIA cards.
option(HEARTH_CUDA "Build the CUDA module if there is a compiler" ON)
set(HEARTH_CUDA_ARCHITECTURES "" CACHE STRING "Such as 86;120. By default those of this machine's cards, or else all")
set(HEARTH_CUDA_FLAGS "" CACHE STRING "More options for nvcc, as a list")
if(NOT HEARTH_CUDA)
    return()
endif()
find_program(HEARTH_CUDA_COMPILER nvcc PATHS /usr/local/cuda/bin NO_CMAKE_FIND_ROOT_PATH DOC "CUDA 12 or later")
if(NOT HEARTH_CUDA_COMPILER)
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
    execute_process(COMMAND ${HEARTH_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE known)
    string(REGEX MATCHALL "sm_(75|86|89|90|120)\n" known "${known}") # 120 needs CUDA 12.8
    string(REGEX MATCHALL "[0-9]+" HEARTH_CUDA_ARCHITECTURES "${known}")
endif()

# Machine code only: a driver may refuse PTX, or take minutes over it.
list(TRANSFORM HEARTH_CUDA_ARCHITECTURES REPLACE ".+" "-gencode=arch=compute_\\0,code=sm_\\0" OUTPUT_VARIABLE codes)
set(nvcc ${HEARTH_CUDA_COMPILER} ${nvcc_options} ${codes} ${HEARTH_CUDA_FLAGS})
check_kernel_compiler(CUDA ${nvcc} -o ${CMAKE_BINARY_DIR}/check.fatbin)
if(NOT compiles)
    return()
endif()

compile_objects(cuda .image SOURCES ${kernels} COMMAND ${nvcc})
nvcc_release(${HEARTH_CUDA_COMPILER})
embed_images(${CMAKE_BINARY_DIR}/cuda/images.c cuda ${release} ${objects})
add_driver_runtime(cuda ${CMAKE_BINARY_DIR}/cuda/images.c)
if(cards) # without one, ./run.sh and ./test.sh need not wait for it
    add_dependencies(hearth hearth-cuda)
endif()
