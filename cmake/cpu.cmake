# Each instruction set has its own file and compiler flags. Other processors get plain C alone.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    set(avx2 -mavx2 -mfma -mf16c -mtune=skylake)
    set(avx512 ${avx2} -mavx512bw -mavx512dq -mavx512vl -mavx512vnni -mavx512vbmi -mavx512vbmi2 -mgfni)
    set_source_files_properties(src/cpu/x86/avx2.c PROPERTIES COMPILE_OPTIONS "${avx2}")
    set_source_files_properties(src/cpu/x86/avx_vnni.c PROPERTIES COMPILE_OPTIONS "${avx2};-mavxvnni")
    set_source_files_properties(src/cpu/x86/avx512.c PROPERTIES COMPILE_OPTIONS "${avx512}")
    if(HEARTH_SANITIZE_AVX2_ONLY) # the three share their source, and take minutes with sanitizers
        set_property(SOURCE src/cpu/x86/avx_vnni.c src/cpu/x86/avx512.c APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=all)
    endif()
else()
    file(GLOB x86_sources src/cpu/x86/*.c)
    set_source_files_properties(${x86_sources} PROPERTIES HEADER_FILE_ONLY ON)
endif()

# The device's plain loops are written to be vectorised, which changes no result.
file(GLOB device_sources CONFIGURE_DEPENDS src/cpu/*.c)
set_source_files_properties(${device_sources} PROPERTIES COMPILE_OPTIONS -ftree-vectorize)
