# The fake driver of tests/fake_driver, in the folder `fake`.
file(GLOB fake_sources CONFIGURE_DEPENDS tests/fake_driver/*.c)
list(FILTER fake_sources EXCLUDE REGEX "/images.c$|/second_address_")
add_library(fake_driver MODULE EXCLUDE_FROM_ALL ${fake_sources} $<TARGET_OBJECTS:hearth-emu>
    tests/fake_driver/second_address_${CMAKE_SYSTEM_NAME}.c)
target_compile_definitions(fake_driver PRIVATE LANES=32)
target_link_libraries(fake_driver PRIVATE core -pthread)
set_target_properties(fake_driver PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY fake)
add_dependencies(tests fake_driver)
if(TARGET test_two_cards)
    target_sources(test_two_cards PRIVATE src/gpu/runtime/cuda.c src/gpu/runtime/driver.c tests/fake_driver/images.c)
    add_dependencies(test_two_cards fake_driver)
endif()
if(WIN32)
    set_target_properties(fake_driver PROPERTIES OUTPUT_NAME nvcuda)
else()
    set_target_properties(fake_driver PROPERTIES OUTPUT_NAME libcuda SUFFIX .so.1)
endif()
if(TARGET test_two_cards AND NOT WIN32) # this kind of path comes before all others, and so before a real driver
    target_link_options(test_two_cards PRIVATE LINKER:--disable-new-dtags,-rpath,${CMAKE_BINARY_DIR}/fake)
endif()

# Beside it, both runtimes with no machine code, for a copy of the program.
foreach(kind cuda hip)
    add_driver_module(fake-${kind} ${kind} fake EXCLUDE_FROM_ALL tests/fake_driver/images.c)
    add_dependencies(tests fake-${kind})
endforeach()
run_hip_on_cuda(fake-hip)
target_compile_definitions(fake-hip PRIVATE "HIP_FEATURES=(FEATURE_SQUARES|FEATURE_ASYNC_COPY)") # as `emu` has
