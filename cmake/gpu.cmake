# A GPU module is the kernels and one runtime, in a shared library that hearth finds at run time.
option(HEARTH_BUILT_IN "Put NVIDIA's and AMD's runtimes and kernels into the programs, not into modules" ${WIN32})
set(HEARTH_IMAGES "" CACHE STRING "Other builds' folders, whose kernels for NVIDIA and AMD are taken as they are")

function(add_gpu_module name)
    add_library(hearth-${name} MODULE ${ARGN})
    set_target_properties(hearth-${name} PROPERTIES PREFIX "" C_VISIBILITY_PRESET hidden)
endfunction()

# Sets `compiles`. A compiler that is too old for the kernels must not fail the rest of the build.
function(check_kernel_compiler kind)
    set(failed 0)
    if(NOT "${ARGN}" STREQUAL "${HEARTH_${kind}_CHECKED}")
        execute_process(COMMAND ${ARGN} -std=c++17 -I${CMAKE_SOURCE_DIR}/src
                                ${CMAKE_SOURCE_DIR}/src/gpu/misc/ngram.c
                        RESULT_VARIABLE failed OUTPUT_QUIET ERROR_VARIABLE why)
    endif()
    if(failed)
        message(WARNING "No ${kind} module: ${ARGV1} cannot build it; see docs/install.md\n${why}")
        set(compiles FALSE PARENT_SCOPE)
    else()
        set(HEARTH_${kind}_CHECKED "${ARGN}" CACHE INTERNAL "")
        set(compiles TRUE PARENT_SCOPE)
    endif()
endfunction()

# Clang's options for a kernel, under HIP and SYCL.
set(clang_options -c -fPIC -fvisibility=hidden -ffp-contract=off -fno-strict-aliasing -Wall)
if(HEARTH_WERROR)
    list(APPEND clang_options -Werror)
endif()

set(rocm_folder /opt/rocm)
if(DEFINED ENV{ROCM_PATH})
    set(rocm_folder $ENV{ROCM_PATH})
endif()

# Adds the target hearth-KIND: that runtime with its images, as a module or as part of `core`.
function(add_driver_runtime kind images_file)
    if(NOT HEARTH_BUILT_IN)
        add_driver_module(hearth-${kind} ${kind} ${CMAKE_BINARY_DIR} ${images_file})
        if(kind STREQUAL hip) # ROCm's packages leave their folder off the loader's path
            target_link_options(hearth-hip PRIVATE LINKER:-rpath,${rocm_folder}/lib)
        endif()
        return()
    endif()
    add_library(hearth-${kind} OBJECT ${images_file} src/gpu/runtime/${kind}.c)
    target_compile_definitions(hearth-${kind} PRIVATE hearth_gpu_runtime=${kind}_runtime)
    target_sources(core PRIVATE $<TARGET_OBJECTS:hearth-${kind}> src/gpu/runtime/driver.c)
    set(built_in "${built_in}BUILT_IN(${kind})\n" PARENT_SCOPE)
endfunction()

function(add_emulator name lanes squares)
    add_gpu_module(${name} ${kernels} src/gpu/runtime/emu.c src/gpu/runtime/emu_fibres.c)
    target_compile_definitions(hearth-${name} PRIVATE LANES=${lanes} SQUARE_FORM=SQUARE_${squares} EMULATOR="${name}")
    target_compile_options(hearth-${name} PRIVATE -fno-strict-aliasing -Wno-unused-parameter -fcf-protection=none)
    target_link_libraries(hearth-${name} PRIVATE core)
endfunction()

set(HEARTH_EMULATED_RDNA 3 CACHE STRING "Whose matrix instructions emu64 has: 3 or 4")
add_emulator(emu 32 MMA)
add_emulator(emu16 16 PLAIN)
add_emulator(emu64 64 RDNA${HEARTH_EMULATED_RDNA})

if(HEARTH_IMAGES)
    foreach(kind cuda hip)
        list(TRANSFORM HEARTH_IMAGES APPEND /${kind}/images.c OUTPUT_VARIABLE places)
        file(GLOB found ${places})
        if(found)
            list(GET found 0 file)
            cmake_path(REPLACE_FILENAME file *.image OUTPUT_VARIABLE pattern)
            file(GLOB images ${pattern})
            set_source_files_properties(${file} PROPERTIES OBJECT_DEPENDS "${images}")
            add_driver_runtime(${kind} ${file})
        endif()
    endforeach()
else()
    include(cmake/cuda.cmake)
    include(cmake/hip.cmake)
endif()
include(cmake/sycl.cmake)

file(CONFIGURE OUTPUT gpu/built_in.inc CONTENT "@built_in@" @ONLY)
set_source_files_properties(src/gpu/find.c PROPERTIES INCLUDE_DIRECTORIES ${CMAKE_BINARY_DIR}/gpu)
