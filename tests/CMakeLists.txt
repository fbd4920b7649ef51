# serrate_tests: every .cpp file under tests/. family/topic_test.cpp holds the doctest suite "family/topic", and is a
# CTest test of that name.

set(SERRATE_TEST_FOLDERS "*" CACHE STRING "The folders of tests/ to build, such as core;attention")
find_path(SERRATE_DOCTEST_INCLUDE doctest/doctest.h REQUIRED)

set(patterns ${SERRATE_TEST_FOLDERS} support)
list(TRANSFORM patterns APPEND "/*.cpp")
file(GLOB sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS ${patterns})
# Some folders use other families' helpers, so those are built with any choice of folders.
file(GLOB helpers RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS
     attention/*.cpp attention_backward/*.cpp blocks/*.cpp hstu/*.cpp jagged/*.cpp linear/*.cpp norm/*.cpp serving/*.cpp
     robustness/encoder.cpp)
list(FILTER helpers EXCLUDE REGEX "_test\\.cpp$")
if(SERRATE_TEST_FOLDERS MATCHES "attention_backward|blocks|elementwise|graph|robustness|serving")
  list(APPEND sources ${helpers})
endif()
list(REMOVE_DUPLICATES sources)
list(FILTER sources EXCLUDE REGEX "^fuzz/")

add_executable(serrate_tests ${sources})
target_include_directories(serrate_tests PRIVATE .)
target_include_directories(serrate_tests SYSTEM PRIVATE ${SERRATE_DOCTEST_INCLUDE})
target_compile_definitions(serrate_tests PRIVATE DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
# A reference rounds after every step, on every processor.
target_compile_options(serrate_tests PRIVATE -ffp-contract=off)
target_link_libraries(serrate_tests PRIVATE serrate serrate_internal)
if(SERRATE_WITH_CUDA)
  target_link_libraries(serrate_tests PRIVATE serrate_cudart)
endif()
# The library hides the IR, so its suite gets a copy.
if(graph/ir_test.cpp IN_LIST sources)
  set(ir_sources core/require graph/ir/builder graph/ir/constant graph/ir/dim graph/ir/dim_functions graph/ir/fold_sizes
                 graph/ir/graph graph/ir/infer graph/ir/operators)
  list(TRANSFORM ir_sources REPLACE ".+" "${PROJECT_SOURCE_DIR}/src/\\0.cpp")
  target_sources(serrate_tests PRIVATE ${ir_sources})
  set_source_files_properties(${ir_sources} PROPERTIES COMPILE_OPTIONS -O0)
endif()
set_source_files_properties(support/graph.cpp core/cuda_rules_test.cpp PROPERTIES
  COMPILE_DEFINITIONS SERRATE_WITH_CUDA=$<BOOL:${SERRATE_WITH_CUDA}>)
set_source_files_properties(support/main.cpp PROPERTIES COMPILE_OPTIONS -O0)
# The program also runs from any folder that holds libserrate.so.1.
set_target_properties(serrate_tests PROPERTIES BUILD_RPATH $ORIGIN)

set(suite_options "")
set(suite_seconds 900)
if(CMAKE_CROSSCOMPILING_EMULATOR)
  include(emulated.cmake)
endif()

# Runs the cases in the files that match `files`. Further arguments are environment variables.
function(serrate_add_suite name files)
  add_test(NAME ${name} COMMAND serrate_tests --source-file=*/${files} --no-intro ${suite_options})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT ${suite_seconds} ENVIRONMENT "${ARGN}")
endfunction()

foreach(source IN LISTS sources)
  if(source MATCHES "^(.*)_test\\.cpp$")
    serrate_add_suite(${CMAKE_MATCH_1} ${source})
    # Test cases compile far faster like this. References, in files of their own, stay optimised.
    set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS -Og)
  endif()
endforeach()

# A process uses the CPU kernels of one instruction set, so the narrower sets get runs of their own.
list(TRANSFORM sources REPLACE "/.*" "" OUTPUT_VARIABLE families)
list(REMOVE_DUPLICATES families)
list(REMOVE_ITEM families core robustness support)
foreach(family IN LISTS families)
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
    foreach(isa avx2 baseline)
      serrate_add_suite(${family}@${isa} ${family}/*_test.cpp SERRATE_CPU_ISA=${isa} SERRATE_TEST_BACKENDS=cpu)
    endforeach()
  elseif(family MATCHES "^(graph|linear)$")
    # On aarch64 only the int8 products differ. qemu plays a processor that lacks sdot, which tests the check for it too.
    serrate_add_suite(${family}@baseline ${family}/*_test.cpp SERRATE_TEST_BACKENDS=cpu
                      $<IF:$<BOOL:${CMAKE_CROSSCOMPILING}>,QEMU_CPU=cortex-a53,SERRATE_CPU_ISA=baseline>)
  endif()
endforeach()

if(robustness/operations.cpp IN_LIST sources)
  include(robustness/robustness.cmake)
endif()

# Shows that the portable kernels use no instruction of later cards. Only machine code does: PTX is not checked.
if(SERRATE_WITH_CUDA)
  file(GLOB_RECURSE portable_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/cuda/*.cu)
  list(FILTER portable_sources EXCLUDE REGEX "_sm90\\.cu$")
  add_library(portable_for_sm80 OBJECT EXCLUDE_FROM_ALL ${portable_sources})
  target_link_libraries(portable_for_sm80 PRIVATE serrate_internal)
  target_compile_definitions(portable_for_sm80 PRIVATE SERRATE_WITH_CUDA=1)
  target_compile_options(portable_for_sm80 PRIVATE -gencode=arch=compute_80,code=sm_80 ${SERRATE_CUDA_HASTE})
else()
  add_custom_target(portable_for_sm80 COMMAND ${CMAKE_COMMAND} -E echo "Skipped: this build has no CUDA.")
endif()

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
list(JOIN CMAKE_CROSSCOMPILING_EMULATOR " " emulator)
set(compilers CC=${CMAKE_C_COMPILER} CXX=${CMAKE_CXX_COMPILER} "EMULATOR=${emulator}")
add_subdirectory(abi/v1.0)
# By its path: CTest would run the target Python::Interpreter under the emulator too.
add_test(NAME abi/baseline COMMAND ${Python_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/abi/check_abi.py)
set_tests_properties(abi/baseline PROPERTIES ENVIRONMENT "SERRATE_LIBRARY=$<TARGET_FILE:serrate>;${compilers}")
add_test(NAME abi/includes COMMAND ${Python_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/abi/check_includes.py)
add_custom_target(abi_baseline VERBATIM COMMAND ${CMAKE_COMMAND} -E env ${compilers}
                  ${Python_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/abi/interface.py $<TARGET_FILE:serrate>)
add_dependencies(abi_baseline serrate)

add_subdirectory(abi/v1.1)
set(jar $<$<BOOL:${SERRATE_JAVA}>:${PROJECT_BINARY_DIR}/java/serrate.jar>)
add_test(NAME abi/surface COMMAND Python::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/abi/check_surface.py)
set_property(TEST abi/surface PROPERTY ENVIRONMENT ${compilers} SERRATE_LIBRARY=$<TARGET_FILE:serrate> SERRATE_JAR=${jar}
             SERRATE_CLIENTS=$<TARGET_FILE:serrate_client_1_0>:$<TARGET_FILE:serrate_client_1_1>)
