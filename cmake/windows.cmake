# The static libraries that tools/windows_libraries.sh has built, and Windows' own.
set(built ${HEARTH_WINDOWS_ROOT}/libraries)
include_directories(SYSTEM ${built}/include ${built}/include/json-c)
link_directories(${built}/lib)
add_compile_definitions(__USE_MINGW_ANSI_STDIO=0) # mingw's own printf writes a byte at a time
add_compile_definitions(_WIN32_WINNT=0x0A00 CURL_STATICLIB PCRE2_STATIC UTF8PROC_STATIC CMOCKA_STATIC)
set(libraries json-c pcre2-8 utf8proc hwloc curl event_core xxhash png z jpeg webpdemux webp sharpyuv gif
    ws2_32 iphlpapi bcrypt crypt32 secur32)
set(front_libraries http_parser)

# Every program has the manifest, and for each thread as much stack as Linux gives.
set(manifest ${CMAKE_SOURCE_DIR}/packaging/hearth.manifest)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${manifest})
file(WRITE ${CMAKE_BINARY_DIR}/manifest.rc "1 24 \"${manifest}\"\n") # 24 is RT_MANIFEST
execute_process(COMMAND ${CMAKE_RC_COMPILER} --no-preprocess --codepage 65001 manifest.rc -O coff -o manifest.o
    WORKING_DIRECTORY ${CMAKE_BINARY_DIR} COMMAND_ERROR_IS_FATAL ANY)
string(APPEND CMAKE_EXE_LINKER_FLAGS " manifest.o -Wl,--stack,8388608")
