# `cmake --install`, and the target `package`: a .deb and a tarball of the same files.
# The folders are fixed, since the program and the library look for modules in ../lib/hearth.
install(TARGETS hearth DESTINATION bin)
if(WIN32) # all in one folder, since `uv tool install` copies the programs away from the rest
    install(TARGETS checker DESTINATION bin)
    return()
endif()
install(TARGETS libhearth DESTINATION lib)
install(TARGETS checker DESTINATION lib/hearth)
install(FILES include/hearth.h DESTINATION include)
install(FILES packaging/hearth.service DESTINATION share/systemd/user)
install(DIRECTORY docs examples DESTINATION share/doc/hearth)
install(FILES README.md CHANGELOG.md CONTRIBUTING.md DESTINATION share/doc/hearth OPTIONAL)
install(FILES LICENSE DESTINATION share/doc/hearth RENAME copyright)

foreach(name emu emu16 emu64 cuda hip sycl)
    if(TARGET hearth-${name} AND NOT (HEARTH_BUILT_IN AND name MATCHES "cuda|hip"))
        install(FILES ${CMAKE_BINARY_DIR}/hearth-${name}.so DESTINATION lib/hearth)
    endif()
endforeach()

configure_file(packaging/hearth.pc.in hearth.pc @ONLY)
install(FILES ${CMAKE_BINARY_DIR}/hearth.pc DESTINATION lib/pkgconfig)

add_custom_command(OUTPUT hearth.1 hearth.bash DEPENDS hearth
    COMMAND hearth reference man > hearth.1
    COMMAND hearth reference bash > hearth.bash)
add_custom_target(reference ALL DEPENDS hearth.1 hearth.bash)
install(FILES ${CMAKE_BINARY_DIR}/hearth.1 DESTINATION share/man/man1)
install(FILES ${CMAKE_BINARY_DIR}/hearth.bash DESTINATION share/bash-completion/completions RENAME hearth)

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_FILE_NAME hearth-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "The hearth authors")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "inference engine and server for large mixture-of-experts models")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "hearth runs a language model that is far larger than the graphics card,\nand serves it to chat apps and coding agents.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_SOURCE_DIR}/packaging/depends.cmake)
include(CPack)
