# Sanitizer builds, which need clang. They apply to every target.

set(SERRATE_SANITIZE "" CACHE STRING "address (with UBSan and libFuzzer's coverage) or thread")
if(NOT SERRATE_SANITIZE)
  return()
endif()
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang" OR SERRATE_WITH_CUDA)
  message(FATAL_ERROR "SERRATE_SANITIZE needs clang and SERRATE_CUDA=OFF; the presets asan and tsan set both.")
endif()

execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-runtime-dir OUTPUT_VARIABLE SERRATE_CLANG_RUNTIMES
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

block()
  if(SERRATE_SANITIZE STREQUAL "address")
    # vptr and function need type information that the library hides.
    set(checks -fsanitize=address,undefined -fno-sanitize=vptr,function -fno-sanitize-recover=all)
    # Python can only preload a shared run-time.
    add_link_options(-shared-libasan LINKER:-rpath,${SERRATE_CLANG_RUNTIMES})
    # Indexing past a container's size but within its capacity is invisible to AddressSanitizer.
    add_compile_definitions(_GLIBCXX_ASSERTIONS)
  elseif(SERRATE_SANITIZE STREQUAL "thread")
    set(checks -fsanitize=thread)
    # Threads share work in the same way on every instruction set.
    add_compile_definitions(HWY_COMPILE_ONLY_STATIC)
  else()
    message(FATAL_ERROR "SERRATE_SANITIZE is '${SERRATE_SANITIZE}'; it must be address or thread.")
  endif()
  # The checks keep `omp simd` loops from being vectorised, which clang would warn of.
  add_compile_options(${checks} -O1 -gline-tables-only -fno-omit-frame-pointer -Wno-pass-failed)
  add_link_options(${checks})
endblock()
