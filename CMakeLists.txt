cmake_minimum_required(VERSION 3.22)
project(hearth VERSION 0.1.0 LANGUAGES C)

set(HEARTH_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")
option(HEARTH_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_FLAGS_RELEASE "-O2 -g1") # asserts stay on
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})

function(add_c_options)
    add_compile_options("$<$<COMPILE_LANGUAGE:C>:${ARGV}>")
endfunction()

# An expert gives the same bits everywhere only if the compiler fuses nothing of its own accord.
add_c_options(-ffp-contract=off -fno-math-errno)
add_c_options(-Wall -Wextra -Wshadow -Wvla -Wstrict-prototypes -Wmissing-prototypes)
add_compile_definitions(_GNU_SOURCE)
include_directories(src)
if(HEARTH_WERROR)
    add_c_options(-Werror)
endif()
if(HEARTH_SANITIZE)
    add_c_options(-O1 -fsanitize=${HEARTH_SANITIZE} -fno-sanitize-recover=all)
    add_link_options(-fsanitize=${HEARTH_SANITIZE})
endif()

# Each defines `libraries`, which `core` links, and `front_libraries` for the commands.
string(TOLOWER ${CMAKE_SYSTEM_NAME} system)
include(cmake/${system}.cmake)

# Everything up to src/instance, but for the GPU modules.
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS src/*.c)
list(FILTER core_sources EXCLUDE REGEX "/src/(bench|library|server|cli|gpu/runtime)/")
list(FILTER core_sources EXCLUDE REGEX "/src/base/os/[a-z]+/")
file(GLOB system_sources CONFIGURE_DEPENDS src/base/os/${system}/*.c)
include(cmake/kernels.cmake)
list(REMOVE_ITEM core_sources ${kernels})
add_library(core STATIC ${core_sources} ${system_sources})
target_link_libraries(core PUBLIC ${libraries})

set_property(SOURCE src/cli/main.c src/cli/commands.c src/cli/doctor.c src/library/hearth.c
    PROPERTY COMPILE_DEFINITIONS HEARTH_VERSION="${PROJECT_VERSION}")

# All of the program but main(), so that tests can link it too.
file(GLOB_RECURSE command_sources CONFIGURE_DEPENDS src/bench/*.c src/server/*.c src/cli/*.c)
list(FILTER command_sources EXCLUDE REGEX "/main.c$")
add_library(commands STATIC ${command_sources})
target_link_libraries(commands PUBLIC core ${front_libraries})
add_executable(hearth src/cli/main.c)
target_link_libraries(hearth PRIVATE commands)

add_library(libhearth SHARED src/library/hearth.c)
set_target_properties(libhearth PROPERTIES OUTPUT_NAME hearth VERSION ${PROJECT_VERSION} SOVERSION 0)
target_include_directories(libhearth PUBLIC include)
target_link_libraries(libhearth PRIVATE core)
target_link_options(libhearth PRIVATE LINKER:--as-needed)

include(cmake/cpu.cmake)
include(cmake/page.cmake)
include(cmake/gpu.cmake)
include(cmake/tests.cmake)
include(cmake/fake_driver.cmake)
include(cmake/fuzz.cmake)
include(cmake/install.cmake)
