# The libFuzzer programs. Other builds only list them, so that the linter knows how each file is compiled.

function(serrate_add_fuzzer name)
  add_executable(fuzz_${name} EXCLUDE_FROM_ALL ${name}.cpp ${ARGN})
  target_link_libraries(fuzz_${name} PRIVATE serrate serrate_internal)
  if(SERRATE_SANITIZE STREQUAL "address")
    target_compile_options(fuzz_${name} PRIVATE -fsanitize=fuzzer-no-link)
    # -fsanitize=fuzzer would link the C++ library before AddressSanitizer's, which must come first.
    target_link_libraries(fuzz_${name} PRIVATE ${SERRATE_CLANG_RUNTIMES}/libclang_rt.fuzzer-${CMAKE_SYSTEM_PROCESSOR}.a)
    add_dependencies(fuzzers fuzz_${name})
  endif()
endfunction()

add_custom_target(fuzzers)
# Without coverage, which would reward inputs for what they do in here.
add_library(fuzz_support STATIC EXCLUDE_FROM_ALL call.cpp memory.cpp model.cpp wire_mutator.cpp)
target_link_libraries(fuzz_support PRIVATE serrate_internal)

serrate_add_fuzzer(arguments other_entries.cpp
  operations/attention.cpp operations/blocks.cpp operations/hstu.cpp operations/jagged.cpp operations/linear.cpp
  operations/norm.cpp)
serrate_add_fuzzer(folder)
serrate_add_fuzzer(onnx)
serrate_add_fuzzer(tokenizer)
target_link_libraries(fuzz_arguments PRIVATE fuzz_support serrate)
target_link_libraries(fuzz_onnx PRIVATE fuzz_support serrate)
# The library and the command hide these parsers, so their fuzzers get a copy.
set(src ${PROJECT_SOURCE_DIR}/src)
serrate_add_fuzzer(shape_table ${src}/cli/shape_table.cpp)
serrate_add_fuzzer(tuning_cache ${src}/core/tuning/format.cpp ${src}/core/require.cpp)
