# The target `fuzzers`, which needs clang and sanitizers: tests/fuzz/run.sh configures and runs it.
add_custom_target(fuzzers)
add_library(fuzz_support OBJECT EXCLUDE_FROM_ALL tests/fuzz/support.c)
target_compile_definitions(fuzz_support PUBLIC
    TESTS="${CMAKE_SOURCE_DIR}/tests" SCRATCH="${CMAKE_BINARY_DIR}/scratch")
target_link_libraries(fuzz_support PUBLIC commands)
target_link_options(fuzz_support PUBLIC -fsanitize=fuzzer
    LINKER:--wrap=file_map,--wrap=file_map_open,--wrap=file_unmap)

foreach(name gguf image safetensors jinja reply schema request stored)
    add_executable(fuzz-${name} EXCLUDE_FROM_ALL tests/fuzz/${name}.c)
    target_link_libraries(fuzz-${name} PRIVATE fuzz_support)
    add_dependencies(fuzzers fuzz-${name})
endforeach()
foreach(name safetensors jinja reply schema request stored)
    target_sources(fuzz-${name} PRIVATE tests/fuzz/mutate.c)
endforeach()
target_link_options(fuzz-stored PRIVATE LINKER:--wrap=XXH3_64bits,--wrap=XXH3_64bits_withSeed)

if(HEARTH_SANITIZE MATCHES fuzzer)
    add_compile_definitions(__SANITIZE_ADDRESS__) # as GCC does
    # Tracing the arithmetic would find no path through a parser, and take most of the time.
    file(GLOB arithmetic src/cpu/*.c)
    set_property(SOURCE ${arithmetic} tests/fuzz/mutate.c APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=fuzzer-no-link)
    # With sanitizers, clang takes minutes over the vector kernels. The checker covers those.
    file(GLOB vector_kernels src/cpu/x86/*.c)
    set_property(SOURCE ${vector_kernels} APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=all)
endif()
