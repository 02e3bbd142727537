# A GPU module is the kernels and one runtime, in a shared library that hearth finds at run time.


# Sets `name` to a source's folder and stem, such as hyper-prefill.
function(object_name source)
    string(REGEX REPLACE ".*/([^/]+)/([^/]+)\\.[a-z]+$" "\\1-\\2" name ${source})
    set(name ${name} PARENT_SCOPE)
endfunction()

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

# Sets `objects` to the sources, compiled by COMMAND, for compilers that CMake does not drive.
function(compile_objects folder)
    cmake_parse_arguments(PARSE_ARGV 1 "" "" "" "SOURCES;COMMAND")
    file(MAKE_DIRECTORY ${CMAKE_BINARY_DIR}/${folder})
    set(objects "")
    foreach(source ${_SOURCES})
        object_name(${source})
        set(object ${CMAKE_BINARY_DIR}/${folder}/${name}.o)
        add_custom_command(OUTPUT ${object} DEPENDS ${source} DEPFILE ${object}.d VERBATIM COMMAND_EXPAND_LISTS
            COMMAND ${_COMMAND} -std=c++17 -fPIC -fvisibility=hidden -ffp-contract=off -fno-strict-aliasing
                    -Wall $<$<BOOL:${HEARTH_WERROR}>:-Werror> -I${CMAKE_SOURCE_DIR}/src
                    -MD -MF ${object}.d -c ${source} -o ${object})
        list(APPEND objects ${object})
    endforeach()
    set(objects ${objects} PARENT_SCOPE)
endfunction()

function(add_emulator name lanes squares)
    add_gpu_module(${name} ${kernels} src/gpu/runtime/emu.c src/gpu/runtime/emu_fibres.c)
    target_compile_definitions(hearth-${name} PRIVATE LANES=${lanes} SQUARE_FORM=SQUARE_${squares} EMULATOR="${name}")
    target_compile_options(hearth-${name} PRIVATE -fno-strict-aliasing -Wno-unused-parameter -fcf-protection=none)
    target_link_libraries(hearth-${name} PRIVATE m)
endfunction()

set(HEARTH_EMULATED_RDNA 3 CACHE STRING "Whose matrix instructions emu64 has: 3 or 4")
add_emulator(emu 32 MMA)
add_emulator(emu16 16 PLAIN)
add_emulator(emu64 64 RDNA${HEARTH_EMULATED_RDNA})

include(cmake/cuda.cmake)
include(cmake/hip.cmake)
include(cmake/sycl.cmake)
