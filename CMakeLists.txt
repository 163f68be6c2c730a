cmake_minimum_required(VERSION 4.4)
project(berth VERSION 0.1.0 LANGUAGES C)

option(BERTH_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(BERTH_FUZZ "Build the fuzz targets, with clang; see scripts/fuzz" OFF)
option(BUILD_TESTING "Build the tests and benchmarks" ON)

if(NOT BERTH_FUZZ AND NOT (CMAKE_C_COMPILER_ID STREQUAL GNU AND CMAKE_C_COMPILER_VERSION VERSION_GREATER_EQUAL 16))
  message(FATAL_ERROR "berth requires GCC 16 or later, but ${CMAKE_C_COMPILER} is "
    "${CMAKE_C_COMPILER_ID} ${CMAKE_C_COMPILER_VERSION}. Set CC, and use a new build directory.")
endif()

set(CMAKE_C_STANDARD 23)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
# No NDEBUG: assertions guard users' data, so they stay on.
set(CMAKE_C_FLAGS_RELEASE "-O2 -g1 -D_FORTIFY_SOURCE=2 -fstack-protector-strong")
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes)
add_compile_definitions(_GNU_SOURCE)
if(BERTH_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
  add_compile_definitions(BERTH_SANITIZE)
endif()

if(BERTH_FUZZ)
  # Unlike gcc, clang wants every field in the rows of a table.
  add_compile_options(-fsanitize=fuzzer-no-link -Wno-missing-field-initializers)
endif()

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_program(PROTOC protoc-c REQUIRED)
pkg_check_modules(LIBRARIES REQUIRED IMPORTED_TARGET
  libevent_core libevent_extra libevent_openssl libevent_pthreads libnghttp2 libprotobuf-c
  sqlite3 openssl jansson yaml-0.1 libpcre2-8 mount blkid)

file(GLOB PROTOS CONFIGURE_DEPENDS proto/*.proto)
set(GENERATED_DIR ${CMAKE_BINARY_DIR}/generated)
foreach(proto ${PROTOS})
  get_filename_component(name ${proto} NAME_WE)
  list(APPEND GENERATED ${GENERATED_DIR}/proto/${name}.pb-c.c ${GENERATED_DIR}/proto/${name}.pb-c.h)
endforeach()
file(MAKE_DIRECTORY ${GENERATED_DIR})
add_custom_command(OUTPUT ${GENERATED} DEPENDS ${PROTOS}
  COMMAND ${PROTOC} --c_out=${GENERATED_DIR} -I${CMAKE_SOURCE_DIR} ${PROTOS})

file(GLOB_RECURSE SOURCES CONFIGURE_DEPENDS src/*.c)
list(FILTER SOURCES EXCLUDE REGEX "/src/(shim/program/|main\\.c)")
add_library(parts STATIC ${SOURCES} ${GENERATED})
target_include_directories(parts PUBLIC src)
target_include_directories(parts SYSTEM PUBLIC ${GENERATED_DIR})
target_compile_definitions(parts PUBLIC BERTH_VERSION="${PROJECT_VERSION}")
target_link_libraries(parts PUBLIC PkgConfig::LIBRARIES Threads::Threads)

# The shim is built into berth as data. Its size is its point, so it is never sanitized.
add_executable(berth-shim src/shim/program/main.c src/shim/program/launch.c src/shim/logs.c
  src/base/clock.c src/base/error.c src/base/file.c src/base/memory.c)
target_include_directories(berth-shim PRIVATE src)
target_compile_options(berth-shim PRIVATE -fno-sanitize=all)
target_link_options(berth-shim PRIVATE -fno-sanitize=all -s)
set_source_files_properties(src/shim/shim.c PROPERTIES OBJECT_DEPENDS berth-shim
  COMPILE_DEFINITIONS SHIM_PROGRAM="${CMAKE_BINARY_DIR}/berth-shim")

add_executable(berth src/main.c)
target_link_libraries(berth parts)
# Packed relocations are fewer pages to read at each start.
target_link_options(berth PRIVATE LINKER:-z,pack-relative-relocs)
install(TARGETS berth COMPONENT program)
add_subdirectory(packaging)

if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
