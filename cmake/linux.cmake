find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(LIBS REQUIRED IMPORTED_TARGET json-c libpcre2-8 libutf8proc hwloc libcurl>=7.81 libcrypto
    libevent libevent_pthreads libxxhash liburing libedit libpng libjpeg libwebpdemux libwebp)
find_library(HTTP_PARSER http_parser REQUIRED) # it has no file for pkg-config
find_package(GIF 5.1 REQUIRED)

set(libraries PkgConfig::LIBS GIF::GIF Threads::Threads m ${CMAKE_DL_LIBS})
set(front_libraries ${HTTP_PARSER})
