# The module for AMD cards.
option(HEARTH_HIP "Build the HIP module if there is a compiler" ON)
set(HEARTH_HIP_ARCHITECTURES "gfx906;gfx1030;gfx1031;gfx1032;gfx1100;gfx1101;gfx1102;gfx1151;gfx1200;gfx1201"
    CACHE STRING "The AMD cards to build for")
set(HEARTH_HIP_FLAGS "" CACHE STRING "More options for the HIP compiler, as a list")
if(NOT HEARTH_HIP)
    return()
endif()

find_program(HEARTH_HIP_COMPILER NAMES amdclang++ hipcc PATHS ${rocm_folder}/bin NO_CMAKE_FIND_ROOT_PATH
    DOC "Clang 19 or later")
if(NOT HEARTH_HIP_COMPILER)
    return()
endif()

list(TRANSFORM HEARTH_HIP_ARCHITECTURES PREPEND --offload-arch= OUTPUT_VARIABLE cards)
set(hip ${HEARTH_HIP_COMPILER} -O3 ${cards} ${HEARTH_HIP_FLAGS} -x hip --offload-device-only)
check_kernel_compiler(HIP ${hip} -fsyntax-only)
if(NOT compiles)
    return()
endif()

compile_objects(hip .image SOURCES ${kernels} COMMAND ${hip} ${clang_options})
embed_images(${CMAKE_BINARY_DIR}/hip/images.c hip 0 ${objects})
add_driver_runtime(hip ${CMAKE_BINARY_DIR}/hip/images.c)
add_dependencies(hearth hearth-hip)
