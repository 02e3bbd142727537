# `cmake --build build --target tests` builds the checker and a program from each tests/unit/test_*.c.
add_custom_target(tests DEPENDS hearth hearth-emu hearth-emu16 hearth-emu64)

file(GLOB checker_sources CONFIGURE_DEPENDS tests/checker/*.c)
add_executable(checker ${checker_sources})
target_link_libraries(checker PRIVATE core)
add_dependencies(hearth checker) # `hearth doctor` runs it

foreach(name text_driver image_driver)
    add_executable(${name} EXCLUDE_FROM_ALL tests/${name}.c)
    target_link_libraries(${name} PRIVATE core)
    add_dependencies(tests ${name})
endforeach()

add_executable(hearth-scripted EXCLUDE_FROM_ALL src/cli/main.c tests/scripted_model.c tests/failing_parts.c
    tests/odd_drivers.c tests/stand_in/pin_cap.c)
target_link_libraries(hearth-scripted PRIVATE commands)
foreach(name sequence_append reply_read_prompt sequence_read sequences_step engine_load temp_file_append clock_seconds
        sequence_resume_reply cpu_best_of reader_new reader_start message_is_whole message_add_checksums
        module_symbol installed_path cpu_experts_run gpu_test_rates card_allowance_of commit_available)
    target_link_options(hearth-scripted PRIVATE LINKER:--wrap=${name})
endforeach()
add_dependencies(tests hearth-scripted)

if(WIN32)
    add_executable(agent_stand_in EXCLUDE_FROM_ALL tests/agent_stand_in.c)
    target_link_libraries(agent_stand_in PRIVATE core)
    add_dependencies(tests agent_stand_in)
else()
    target_sources(hearth-scripted PRIVATE tests/moved_sysfs.c)
    target_link_options(hearth-scripted PRIVATE LINKER:--wrap=glob)

    add_library(steady_libm MODULE EXCLUDE_FROM_ALL tests/steady_libm.c)
    set_target_properties(steady_libm PROPERTIES PREFIX "")
    target_compile_options(steady_libm PRIVATE -fno-builtin -fno-sanitize=all)
    target_link_options(steady_libm PRIVATE -fno-sanitize=all)
    target_link_libraries(steady_libm PRIVATE m)
    add_dependencies(tests steady_libm)

    add_executable(replay_routing EXCLUDE_FROM_ALL tools/replay_routing.c)
    target_link_libraries(replay_routing PRIVATE core)
    add_dependencies(tests replay_routing)
endif()

add_executable(example-chat EXCLUDE_FROM_ALL examples/chat.c)
target_link_libraries(example-chat PRIVATE libhearth)
add_dependencies(tests example-chat)

find_library(CMOCKA cmocka)
if(NOT CMOCKA)
    return()
endif()

file(GLOB unit_tests CONFIGURE_DEPENDS tests/unit/test_*.c)
if(WIN32) # these watch Linux's own calls
    list(FILTER unit_tests EXCLUDE REGEX "test_(allocation|failures|ngram|pool|window_hints)[.]c")
endif()
foreach(source ${unit_tests})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} EXCLUDE_FROM_ALL ${source})
    target_compile_definitions(${name} PRIVATE GOLDEN="${CMAKE_SOURCE_DIR}/tests/golden")
    target_link_libraries(${name} PRIVATE core ${CMOCKA})
    add_dependencies(tests ${name})
endforeach()
target_sources(test_cards PRIVATE src/bench/contest.c)
target_link_libraries(test_library PRIVATE libhearth)
if(WIN32)
    return()
endif()

# It has the library's code in itself, so that the linker can wrap the calls that it names.
target_sources(test_failures PRIVATE src/library/hearth.c)
target_include_directories(test_failures PRIVATE include)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS tests/unit/test_failures.c)
file(STRINGS tests/unit/test_failures.c wrapped REGEX "^WRAP")
string(REGEX MATCHALL "[a-z_]+" wrapped "${wrapped}")
list(TRANSFORM wrapped PREPEND LINKER:--wrap=)
target_link_options(test_failures PRIVATE ${wrapped})
