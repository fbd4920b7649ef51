# serrate_tests: every .cpp file under tests/. family/topic_test.cpp holds the doctest suite "family/topic", and is a
# CTest test of that name.

set(SERRATE_TEST_FOLDERS "*" CACHE STRING "The folders of tests/ to build, such as core;attention")
find_path(SERRATE_DOCTEST_INCLUDE doctest/doctest.h REQUIRED)

set(patterns ${SERRATE_TEST_FOLDERS} support)
list(TRANSFORM patterns APPEND "/*.cpp")
file(GLOB sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS ${patterns})
list(REMOVE_DUPLICATES sources)

add_executable(serrate_tests ${sources})
target_include_directories(serrate_tests PRIVATE .)
target_include_directories(serrate_tests SYSTEM PRIVATE ${SERRATE_DOCTEST_INCLUDE})
target_compile_definitions(serrate_tests PRIVATE DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
# A reference rounds after every step, on every processor.
target_compile_options(serrate_tests PRIVATE -ffp-contract=off)
target_link_libraries(serrate_tests PRIVATE serrate serrate_internal OpenMP::OpenMP_CXX)
if(SERRATE_WITH_CUDA)
  target_link_libraries(serrate_tests PRIVATE serrate_cudart)
endif()
set_source_files_properties(support/graph.cpp PROPERTIES
  COMPILE_DEFINITIONS SERRATE_WITH_CUDA=$<BOOL:${SERRATE_WITH_CUDA}>)
set_source_files_properties(support/main.cpp PROPERTIES COMPILE_OPTIONS -O0)
# The program also runs from any folder that holds libserrate.so.1.
set_target_properties(serrate_tests PROPERTIES BUILD_RPATH $ORIGIN)

foreach(source IN LISTS sources)
  if(source MATCHES "^(.*)_test\\.cpp$")
    add_test(NAME ${CMAKE_MATCH_1} COMMAND serrate_tests --source-file=*/${source} --no-intro)
    set_tests_properties(${CMAKE_MATCH_1} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 900)
    # Test cases compile far faster like this. References, in files of their own, stay optimised.
    set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS -Og)
  endif()
endforeach()
