# Turns the web page's files, and the libraries that it uses, into rows of the table in src/server/page.c.
set(page_build ${CMAKE_BINARY_DIR}/page)
set(HEARTH_NODE_MODULES "$ENV{HEARTH_NODE_MODULES}" CACHE PATH "A node_modules folder with the page's libraries, in place of Debian's")

# Finds a library's file and its licence, as Debian's package or npm's lays them out.
function(find_page_library name debian_package debian_file npm_package npm_file)
    set(file /usr/share/${debian_file})
    set(licence /usr/share/doc/${debian_package}/copyright)
    if(HEARTH_NODE_MODULES)
        set(file ${HEARTH_NODE_MODULES}/${npm_package}/${npm_file})
        set(licence ${HEARTH_NODE_MODULES}/${npm_package}/LICENSE)
    endif()
    if(NOT EXISTS ${file})
        message(FATAL_ERROR "The web page needs ${file}, from Debian's ${debian_package} or npm's "
            "${npm_package}. See docs/install.md.")
    endif()
    set(${name} ${file} PARENT_SCOPE)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
    install(FILES ${licence} DESTINATION share/doc/hearth/licences RENAME ${name})
endfunction()

find_page_library(markdown-it node-markdown-it nodejs/markdown-it/index.js markdown-it index.js)
find_page_library(katex libjs-katex javascript/katex/katex.min.js katex dist/katex.min.js)
find_page_library(highlight.js libjs-highlight.js javascript/highlight.js/highlight.min.js
    @highlightjs/cdn-assets highlight.min.js)

# Debian has markdown-it only as modules for Node. Node's own punycode is left empty: browsers need none.
find_program(ESBUILD esbuild HINTS ${HEARTH_NODE_MODULES}/.bin REQUIRED)
file(WRITE ${page_build}/absent/punycode.js "")
execute_process(COMMAND ${CMAKE_COMMAND} -E env NODE_PATH=${page_build}/absent
    ${ESBUILD} ${markdown-it} --bundle --minify --global-name=markdownit --log-level=error
    --outfile=${page_build}/markdown-it.js COMMAND_ERROR_IS_FATAL ANY)

get_filename_component(katex_folder ${katex} DIRECTORY)
file(GLOB fonts ${katex_folder}/fonts/*.woff2)
file(GLOB own_files CONFIGURE_DEPENDS src/server/page/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${own_files})

set(page_type.html "text/html; charset=utf-8")
set(page_type.css "text/css; charset=utf-8")
set(page_type.js "text/javascript; charset=utf-8")
set(page_type.svg "image/svg+xml")
set(page_type.woff2 "font/woff2")

# Escaping is slow, so each file's literal is kept under its hash.
set(page_rows "")
foreach(path ${own_files} ${page_build}/markdown-it.js ${katex} ${katex_folder}/katex.min.css ${fonts} ${highlight.js})
    get_filename_component(name ${path} NAME)
    get_filename_component(ending ${path} LAST_EXT)
    file(SIZE ${path} length)
    file(SHA1 ${path} hash)
    if(NOT EXISTS ${page_build}/${hash}.inc)
        file(READ ${path} bytes HEX)
        string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${bytes}")
        file(CONFIGURE OUTPUT ${page_build}/${hash}.inc CONTENT "\"@bytes@\"" @ONLY)
    endif()
    string(APPEND page_rows "{\"${name}\", \"${page_type${ending}}\",\n#include \"${hash}.inc\"\n, ${length}},\n")
endforeach()
file(CONFIGURE OUTPUT ${page_build}/page_files.inc CONTENT "@page_rows@" @ONLY)
set_source_files_properties(src/server/page.c PROPERTIES INCLUDE_DIRECTORIES ${page_build})
