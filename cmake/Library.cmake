# libserrate: every source under src/ but the command.

find_path(SERRATE_EIGEN_INCLUDE unsupported/Eigen/CXX11/ThreadPool PATH_SUFFIXES eigen3 REQUIRED)
find_path(SERRATE_FMT_INCLUDE fmt/core.h REQUIRED)
find_path(SERRATE_HIGHWAY_INCLUDE hwy/highway.h REQUIRED)
find_path(SERRATE_JSON_INCLUDE nlohmann/json.hpp REQUIRED)
find_path(SERRATE_PROTOZERO_INCLUDE protozero/pbf_reader.hpp REQUIRED)
# Linked statically, and hidden by exports.map, so that nothing clashes with the host program's copy.
find_path(SERRATE_PCRE2_INCLUDE pcre2.h REQUIRED)
find_library(SERRATE_PCRE2 libpcre2-8.a REQUIRED)
find_path(SERRATE_UTF8PROC_INCLUDE utf8proc.h REQUIRED)
find_library(SERRATE_UTF8PROC libutf8proc.a REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/api/*.cpp src/core/*.cpp src/cpu/*.cpp src/graph/*.cpp src/ops/*.cpp
     src/runtime/*.cpp src/text/*.cpp)
if(SERRATE_WITH_CUDA)
  file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS src/cuda/*.cu src/cuda/*.cpp)
  serrate_set_cuda_architectures(${cuda_sources})
  list(PREPEND sources ${cuda_sources})
endif()

# Many small files that parse the same headers, compiled in groups. The passes, rules and folder readers run once,
# when a model loads, and compile in half the time with -Os.
function(serrate_unity_group name)
  file(GLOB members CONFIGURE_DEPENDS ${ARGN})
  set_source_files_properties(${members} PROPERTIES UNITY_GROUP ${name})
endfunction()
serrate_unity_group(passes src/graph/analysis/*.cpp src/graph/passes/*.cpp src/graph/rewrite/*.cpp)
serrate_unity_group(rules src/graph/rules/*.cpp src/graph/optimize.cpp)
serrate_unity_group(executor src/graph/executor/*.cpp src/graph/operators/*.cpp)
serrate_unity_group(folders src/graph/import/huggingface/*.cpp src/graph/import/folder.cpp)
serrate_unity_group(ir src/graph/ir/*.cpp)
serrate_unity_group(text src/text/*.cpp)
serrate_unity_group(tokenizer src/text/tokenizer/*.cpp)
serrate_unity_group(api src/api/*.cpp)
serrate_unity_group(runtime src/runtime/*.cpp)
serrate_unity_group(ops src/ops/attention/*.cpp src/ops/blocks/*.cpp src/ops/common/*.cpp src/ops/jagged/*.cpp)
serrate_unity_group(onnx src/graph/import/onnx/import.cpp src/graph/import/onnx/lowering.cpp
                    src/graph/import/onnx/optional_inputs.cpp src/graph/import/onnx/reader.cpp)
set(unity_prefix ${PROJECT_BINARY_DIR}/CMakeFiles/serrate.dir/Unity/unity)
set_source_files_properties(${unity_prefix}_passes_cxx.cxx ${unity_prefix}_rules_cxx.cxx
                            ${unity_prefix}_folders_cxx.cxx PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-Os>)

# What it takes to compile against the library's inside; tests of index logic use it too.
add_library(serrate_internal INTERFACE)
target_include_directories(serrate_internal INTERFACE src include)
target_include_directories(serrate_internal SYSTEM INTERFACE ${SERRATE_FMT_INCLUDE} ${SERRATE_HIGHWAY_INCLUDE}
                           ${SERRATE_JSON_INCLUDE} ${SERRATE_PCRE2_INCLUDE} ${SERRATE_PROTOZERO_INCLUDE}
                           ${SERRATE_UTF8PROC_INCLUDE})
if(SERRATE_SANITIZE)
  # Instrumenting fmt again in every file would take a third of the build.
  target_link_libraries(serrate_internal INTERFACE fmt)
else()
  target_compile_definitions(serrate_internal INTERFACE FMT_HEADER_ONLY)
endif()
target_compile_options(serrate_internal INTERFACE $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -Wshadow>)

add_library(serrate SHARED ${sources})
add_library(serrate::serrate ALIAS serrate)
target_include_directories(serrate PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_link_libraries(serrate PRIVATE $<BUILD_INTERFACE:serrate_internal> ${SERRATE_PCRE2} ${SERRATE_UTF8PROC})
# Only the pragma `omp simd`, which needs no run-time.
target_compile_options(serrate PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-fopenmp-simd>)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  # Every such processor can fuse a * b + c, so the compiler would, and plain code would round otherwise than on x86-64.
  # The kernels fuse where they say so.
  target_compile_options(serrate PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off>)
  # GCC's early scheduler moves a step's loads to its start, and the micro-kernels' sums then spill.
  target_compile_options(serrate PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-fno-schedule-insns>)
endif()
set_source_files_properties(src/cpu/threads/workers.cpp PROPERTIES COMPILE_FLAGS "-isystem \"${SERRATE_EIGEN_INCLUDE}\"")
if(SERRATE_WITH_CUDA)
  target_link_libraries(serrate PRIVATE $<BUILD_INTERFACE:serrate_cudart>)
endif()
target_compile_definitions(serrate PRIVATE SERRATE_WITH_CUDA=$<BOOL:${SERRATE_WITH_CUDA}>
                           $<$<AND:$<COMPILE_LANGUAGE:CUDA>,$<OR:$<CONFIG:Debug>,$<BOOL:${SERRATE_TRAP_HANGS}>>>:SERRATE_TRAP_HANGS>)
# src/core/fork.cpp explains this.
set(SERRATE_WRAP_STATICS LINKER:--wrap=__cxa_guard_acquire,--wrap=__cxa_guard_release,--wrap=__cxa_guard_abort)
# nodelete: idle threads and CUDA's exit handlers outlive a dlclose.
set(SERRATE_LINK_OPTIONS LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map LINKER:-z,nodelete
    ${SERRATE_WRAP_STATICS})
target_link_options(serrate PRIVATE ${SERRATE_LINK_OPTIONS} $<$<NOT:$<BOOL:${SERRATE_SANITIZE}>>:LINKER:--no-undefined>)
if(SERRATE_SANITIZE STREQUAL "address")
  # The fuzzers' coverage. Tracing comparisons in the kernels' loops would only slow them.
  target_compile_options(serrate PRIVATE -fsanitize=fuzzer-no-link -fno-sanitize-coverage=stack-depth)
  file(GLOB_RECURSE kernel_sources src/cpu/*.cpp)
  set_source_files_properties(${kernel_sources} PROPERTIES COMPILE_OPTIONS -fno-sanitize-coverage=trace-cmp)
endif()
set_target_properties(serrate PROPERTIES
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}
  LINKER_LANGUAGE CXX
  UNITY_BUILD ON
  UNITY_BUILD_MODE GROUP
  CXX_VISIBILITY_PRESET hidden
  CUDA_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON
  LINK_DEPENDS ${PROJECT_SOURCE_DIR}/cmake/exports.map)
