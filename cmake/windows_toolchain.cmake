# Builds for Windows on Debian: clang, with mingw-w64's headers for Microsoft's C library (UCRT).
# tools/windows_setup.sh fills the folder HEARTH_WINDOWS_ROOT, and the libraries are built into it.
# Debian's gcc gives only libgcc. It targets the older msvcrt, whose fmaf rounds wrongly.
set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR AMD64)
set(CMAKE_C_COMPILER clang-19)
set(CMAKE_C_COMPILER_TARGET x86_64-w64-mingw32)
set(CMAKE_RC_COMPILER llvm-windres-19)

list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES HEARTH_WINDOWS_ROOT)
set(CMAKE_SYSROOT ${HEARTH_WINDOWS_ROOT}/mingw/x86_64-w64-mingw32/sysroot/usr)
set(CMAKE_FIND_ROOT_PATH ${HEARTH_WINDOWS_ROOT}/libraries ${CMAKE_SYSROOT})
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
foreach(kind LIBRARY INCLUDE PACKAGE)
    set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
endforeach()

file(GLOB libgcc /usr/lib/gcc/x86_64-w64-mingw32/*-posix)
set(CMAKE_RC_FLAGS_INIT -I${CMAKE_SYSROOT}/include)
foreach(kind EXE MODULE SHARED)
    set(CMAKE_${kind}_LINKER_FLAGS_INIT "-fuse-ld=lld-19 -static -L${libgcc}")
endforeach()
