cmake_minimum_required(VERSION 3.18)
project(luastream VERSION 0.1.0 LANGUAGES C
  DESCRIPTION "A stream engine whose pipelines are plain Lua")

option(LUASTREAM_SANITIZE "Build with ASan and UBSan" OFF)
option(LUASTREAM_RACES "Build with ThreadSanitizer" OFF)
option(LUASTREAM_FUZZ "Build the libFuzzer targets too (needs clang)" OFF)
option(LUASTREAM_PORTABLE "Scan with plain loops instead of SSE2 or NEON" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_definitions(_GNU_SOURCE $<$<BOOL:${LUASTREAM_PORTABLE}>:LS_PORTABLE>)
add_compile_options(-Wall -Wextra -Wshadow -fno-plt)

if(LUASTREAM_SANITIZE OR LUASTREAM_FUZZ)
  add_compile_options(-g -fsanitize=address,undefined -fno-sanitize-recover=all
    $<$<BOOL:${LUASTREAM_FUZZ}>:-fsanitize=fuzzer-no-link>)
  add_link_options(-fsanitize=address,undefined)
elseif(LUASTREAM_RACES)
  add_compile_options(-g -fsanitize=thread)
  add_link_options(-fsanitize=thread)
else()
  include(CheckIPOSupported)
  check_ipo_supported(RESULT CMAKE_INTERPROCEDURAL_OPTIMIZATION)
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(LIBRARIES REQUIRED IMPORTED_TARGET
  luajit libuv libisal libzstd libarchive openssl>=3 rdkafka>=2 hiredis libcurl>=7.85
  expat sqlite3 libmicrohttpd libedit)
find_program(LUAJIT luajit REQUIRED)

file(GLOB_RECURSE CORE_SOURCES CONFIGURE_DEPENDS core/*.c)
list(REMOVE_ITEM CORE_SOURCES ${PROJECT_SOURCE_DIR}/core/main.c)
file(GLOB_RECURSE LUA_SOURCES CONFIGURE_DEPENDS lua/*.lua lua/*.html lua/*.css lua/*.js)
file(GLOB_RECURSE FFI_SOURCES CONFIGURE_DEPENDS core/ffi/*.h core/connectors/*.[ch])

add_custom_command(OUTPUT embedded.c
  COMMAND ${LUAJIT} ${PROJECT_SOURCE_DIR}/cmake/embed.lua embedded.c ${PROJECT_VERSION}
    ${PROJECT_SOURCE_DIR}/core ${PROJECT_SOURCE_DIR}/lua ${LUA_SOURCES} ${FFI_SOURCES}
  DEPENDS cmake/embed.lua core/ffi.h ${LUA_SOURCES} ${FFI_SOURCES}
  VERBATIM)

# An object library, and exported: most of it is called only through the FFI.
add_library(core OBJECT ${CORE_SOURCES} embedded.c)
target_include_directories(core PUBLIC core)
target_link_libraries(core PUBLIC PkgConfig::LIBRARIES Threads::Threads m)

add_executable(luastream core/main.c)
target_link_libraries(luastream PRIVATE core)
set_target_properties(luastream PROPERTIES ENABLE_EXPORTS ON)
if(LUASTREAM_RACES)
  target_sources(luastream PRIVATE spec/races/c11_threads.c spec/races/exit.c)
endif()

add_executable(empty EXCLUDE_FROM_ALL tools/benchmark/empty.c)
target_link_libraries(empty PRIVATE -Wl,--no-as-needed PkgConfig::LIBRARIES m)
add_executable(bare_loop EXCLUDE_FROM_ALL tools/benchmark/bare_loop.c)
target_link_libraries(bare_loop PRIVATE PkgConfig::LIBRARIES)
add_executable(bare_store EXCLUDE_FROM_ALL tools/benchmark/bare_store.c)
target_link_libraries(bare_store PRIVATE PkgConfig::LIBRARIES)

if(LUASTREAM_FUZZ)
  foreach(target json_index framers archives)
    add_executable(fuzz_${target} spec/fuzz/${target}.c)
    target_link_libraries(fuzz_${target} PRIVATE core -fsanitize=fuzzer)
  endforeach()
endif()

# For editors. The executable itself writes the part that its schemas give.
file(GLOB_RECURSE DEFINITIONS CONFIGURE_DEPENDS definitions/*.lua)
add_custom_command(OUTPUT definitions/generated.lua
  COMMAND ${CMAKE_COMMAND} -E copy_directory ${PROJECT_SOURCE_DIR}/definitions definitions
  COMMAND luastream ${PROJECT_SOURCE_DIR}/tools/definitions.lua definitions/generated.lua
  DEPENDS luastream tools/definitions.lua ${DEFINITIONS}
  VERBATIM)
add_custom_target(luals ALL DEPENDS definitions/generated.lua)

install(TARGETS luastream)
install(DIRECTORY ${PROJECT_BINARY_DIR}/definitions DESTINATION share/luastream)

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_PACKAGE_MAINTAINER "The luastream maintainers")
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS lua-cjson)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS lua-busted)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
include(CPack)
