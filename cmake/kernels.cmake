# Sets `kernels` to the GPU's own code: all in the operations' folders but the host's launch.c.
cmake_path(SET gpu NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../src/gpu)
file(GLOB kernels CONFIGURE_DEPENDS ${gpu}/*/*.c)
list(FILTER kernels EXCLUDE REGEX "/launch.c$|/gpu/runtime/")
