# The module for Intel cards. It holds SPIR-V, which the driver compiles for the card at hand.
option(HEARTH_SYCL "Build the SYCL module if there is a compiler" ON)
set(HEARTH_SYCL_LANES 16 CACHE STRING "The width of a sub-group: 16 or 32")
if(NOT HEARTH_SYCL)
    return()
endif()
find_program(HEARTH_SYCL_COMPILER icpx DOC "Intel's DPC++, 2025.3 or later")
if(NOT HEARTH_SYCL_COMPILER)
    return()
endif()

# An expert's divisions must round as the CPU's do.
set(sycl ${HEARTH_SYCL_COMPILER} -fsycl -O2 -fp-model=precise -Wno-overriding-option
         -foffload-fp32-prec-div -foffload-fp32-prec-sqrt)
set(compile ${sycl} -DLANES=${HEARTH_SYCL_LANES} -x c++)
check_kernel_compiler(SYCL ${compile} -fsyntax-only)
if(NOT compiles)
    return()
endif()

compile_objects(sycl .o SOURCES ${kernels} ${src}/gpu/runtime/sycl.cpp COMMAND ${compile} ${clang_options})
cmake_path(GET HEARTH_SYCL_COMPILER PARENT_PATH tools)
add_custom_command(OUTPUT hearth-sycl.so DEPENDS ${objects} VERBATIM
    COMMAND ${sycl} -shared -fsycl-device-code-split=per_kernel ${objects} -Wl,-rpath,${tools}/../lib -o hearth-sycl.so)
add_custom_target(hearth-sycl ALL DEPENDS hearth-sycl.so)
add_dependencies(hearth hearth-sycl)
