# For packaging/build.sh: links every library but glibc's statically.
set(CMAKE_FIND_LIBRARY_SUFFIXES .a)

# What those libraries need in turn. libbsd also gives libevent the arc4random that glibc 2.34 lacks.
foreach(name ssl crypto z tinfo bsd md)
    find_library(static_${name} ${name} REQUIRED)
    string(APPEND CMAKE_C_STANDARD_LIBRARIES " ${static_${name}}")
endforeach()
string(APPEND CMAKE_C_STANDARD_LIBRARIES " -lm")

# A driver that is loaded later must not find our copies in place of its own.
add_link_options(LINKER:--exclude-libs,ALL,--as-needed)

install(DIRECTORY ${CMAKE_BINARY_DIR}/licences DESTINATION share/doc/hearth)
