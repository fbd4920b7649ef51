# Finds nvcc and sets SERRATE_WITH_CUDA.

set(SERRATE_WITH_CUDA OFF)
if(SERRATE_CUDA)
  find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
endif()
if(NOT SERRATE_CUDA OR NOT CMAKE_CUDA_COMPILER)
  message(STATUS "serrate: building a CPU-only library (nvcc was not found, or SERRATE_CUDA is off)")
  return()
endif()

set(CMAKE_CUDA_ARCHITECTURES OFF) # Each file's suffix picks its own.
enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 13.0)
  message(FATAL_ERROR "nvcc is ${CMAKE_CUDA_COMPILER_VERSION}; serrate needs 13.0 or later. "
                      "Pass -DSERRATE_CUDA=OFF for a CPU-only library.")
endif()
set(SERRATE_WITH_CUDA ON)

cmake_path(GET CMAKE_CUDA_COMPILER PARENT_PATH nvcc_folder)
find_path(SERRATE_CUDA_INCLUDE cuda_runtime_api.h REQUIRED
          HINTS ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES} ${nvcc_folder}/../include)
find_library(SERRATE_CUDART cudart_static REQUIRED HINTS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES} ${nvcc_folder}/../lib64)
add_library(serrate_cudart INTERFACE)
target_include_directories(serrate_cudart SYSTEM INTERFACE ${SERRATE_CUDA_INCLUDE})
target_link_libraries(serrate_cudart INTERFACE ${SERRATE_CUDART} ${CMAKE_DL_LIBS} rt pthread)
set(CMAKE_CUDA_RUNTIME_LIBRARY None)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_EXTENSIONS OFF)
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20) # CMake 3.25.1 does not know this flag.

# name_sm90.cu is for Hopper alone. Every other file gets machine code for sm_80 and sm_90, and PTX for later cards.
function(serrate_set_cuda_architectures)
  foreach(source IN LISTS ARGN)
    if(source MATCHES "_sm90\\.cu$")
      set(targets -gencode=arch=compute_90a,code=sm_90a)
    elseif(source MATCHES "\\.cu$")
      set(targets -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90
                  -gencode=arch=compute_90,code=compute_90)
      if(SERRATE_HOPPER_ONLY)
        set(targets -gencode=arch=compute_90,code=sm_90)
      endif()
    else()
      continue()
    endif()
    set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS "${targets}")
  endforeach()
endfunction()

string(APPEND CMAKE_CUDA_FLAGS " --expt-relaxed-constexpr --compress-mode=size")
