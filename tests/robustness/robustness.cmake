# What the suites of this folder need beyond their sources.

# The ABI baseline, as a string: it tells the suites each operation's tensors.
file(GLOB baseline_files CONFIGURE_DEPENDS abi/baseline/*.txt)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${baseline_files})
set(baseline "")
foreach(baseline_file IN LISTS baseline_files)
  file(READ ${baseline_file} text)
  string(APPEND baseline "${text}")
endforeach()
file(CONFIGURE OUTPUT baseline/baseline.inc CONTENT "R\"baseline(@baseline@)baseline\"\n" @ONLY)
set_source_files_properties(robustness/operations.cpp PROPERTIES
  INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR}/baseline)
set_source_files_properties(robustness/draws.cpp robustness/encoder.cpp PROPERTIES COMPILE_OPTIONS -Og)

# The library hides its thread pool and its locks, so their suites get a copy.
target_sources(serrate_tests PRIVATE "$<FILTER:$<TARGET_OBJECTS:serrate>,INCLUDE,/src/(cpu/threads/|core/fork)>")
target_link_options(serrate_tests PRIVATE ${SERRATE_WRAP_STATICS})
# They fork, which CUDA does not survive.
set_property(TEST robustness/fork robustness/pool APPEND PROPERTY ENVIRONMENT SERRATE_TEST_BACKENDS=cpu)

if(NOT SERRATE_WITH_CUDA)
  return()
endif()

# The library's own objects over a mock of CUDA. Its suite runs with this in place of the real library. What the mock
# leaves out stays undefined, and stops only a run that calls it.
add_library(serrate_on_mock_cuda SHARED $<TARGET_OBJECTS:serrate> robustness/mock/cuda.cpp)
target_include_directories(serrate_on_mock_cuda PRIVATE .)
target_include_directories(serrate_on_mock_cuda SYSTEM PRIVATE ${SERRATE_CUDA_INCLUDE})
target_link_libraries(serrate_on_mock_cuda PRIVATE ${CMAKE_DL_LIBS} ${SERRATE_PCRE2} ${SERRATE_UTF8PROC})
target_link_options(serrate_on_mock_cuda PRIVATE ${SERRATE_LINK_OPTIONS} LINKER:-z,lazy)
set_target_properties(serrate_on_mock_cuda PROPERTIES
  OUTPUT_NAME serrate SOVERSION ${PROJECT_VERSION_MAJOR} LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/mock)
set_property(TEST robustness/mock_cuda robustness/mock_streams APPEND PROPERTY
  ENVIRONMENT LD_LIBRARY_PATH=${CMAKE_CURRENT_BINARY_DIR}/mock SERRATE_TEST_BACKENDS=cpu)
set_property(TEST robustness/mock_cuda robustness/mock_streams PROPERTY SKIP_RETURN_CODE)
set_property(SOURCE robustness/green_contexts_test.cpp PROPERTY COMPILE_DEFINITIONS SERRATE_WITH_CUDA=1)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
add_test(NAME robustness/library_search
         COMMAND Python::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/robustness/check_library_search.py)
set_property(TEST robustness/library_search PROPERTY
  ENVIRONMENT SERRATE_LIBRARY=$<TARGET_FILE:serrate_on_mock_cuda> CC=${CMAKE_C_COMPILER}
              SERRATE_CUDA_VERSION=${CMAKE_CUDA_COMPILER_VERSION})
if(TARGET serrate_command)
  set_property(TEST robustness/library_search APPEND PROPERTY ENVIRONMENT SERRATE_COMMAND=$<TARGET_FILE:serrate_command>)
endif()

# scripts/gpu_checks.py has the driver load this, to learn which kernels ran. Another toolkit's CUPTI would not compile.
find_path(SERRATE_CUPTI_INCLUDE cupti.h NO_DEFAULT_PATH
          HINTS ${SERRATE_CUDA_INCLUDE} ${SERRATE_CUDA_INCLUDE}/../extras/CUPTI/include)
find_library(SERRATE_CUPTI cupti HINTS ${SERRATE_CUPTI_INCLUDE}/../lib64 ${SERRATE_CUPTI_INCLUDE}/../lib)
if(SERRATE_CUPTI_INCLUDE AND SERRATE_CUPTI)
  add_library(launch_log MODULE robustness/launch_log.c)
  target_include_directories(launch_log SYSTEM PRIVATE ${SERRATE_CUDA_INCLUDE} ${SERRATE_CUPTI_INCLUDE})
  target_link_libraries(launch_log PRIVATE ${SERRATE_CUPTI})
endif()
