# Finds nvcc, sets SERRATE_WITH_CUDA, and turns SERRATE_CUDA_ARCHITECTURES into flags.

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
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.8)
  message(FATAL_ERROR "nvcc is ${CMAKE_CUDA_COMPILER_VERSION}; serrate needs 12.8 or later. "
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

string(REPLACE "," ";" architectures "${SERRATE_CUDA_ARCHITECTURES}")
list(TRANSFORM architectures REPLACE "^all$" "80;89;90;100;120;ptx")
if(NOT "${architectures};" MATCHES "^(([89][0-9]|[1-9][0-9][0-9]|ptx);)+$")
  message(FATAL_ERROR "SERRATE_CUDA_ARCHITECTURES is '${SERRATE_CUDA_ARCHITECTURES}'; it must be `all`, or list compute "
                      "capabilities from 80 and perhaps `ptx`, as in 86,90,ptx.")
endif()
list(REMOVE_DUPLICATES architectures)
list(SORT architectures COMPARE NATURAL)
execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE known_to_nvcc COMMAND_ERROR_IS_FATAL ANY)

set(portable_flags)
set(machine_code)
set(has_ptx false)
foreach(architecture IN LISTS architectures)
  if(architecture STREQUAL "ptx")
    set(has_ptx true)
  elseif(known_to_nvcc MATCHES "sm_${architecture}\n")
    list(APPEND portable_flags -gencode=arch=compute_${architecture},code=sm_${architecture})
    list(APPEND machine_code ${architecture})
  elseif(architecture GREATER 90)
    message(WARNING "nvcc ${CMAKE_CUDA_COMPILER_VERSION} does not know sm_${architecture}, so that card gets PTX.")
    set(has_ptx true)
  else()
    message(FATAL_ERROR "SERRATE_CUDA_ARCHITECTURES has ${architecture}, which nvcc does not know.")
  endif()
endforeach()
if(has_ptx)
  # No older: on a card from 9.0 a launch lets kernels overlap, and only code for 9.0 or later then waits.
  list(APPEND portable_flags -gencode=arch=compute_90,code=compute_90)
endif()
list(JOIN machine_code "," machine_code)

# For code that never runs.
set(SERRATE_CUDA_HASTE)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.9)
  set(SERRATE_CUDA_HASTE --Ofast-compile=max)
endif()
if(90 IN_LIST architectures)
  set(hopper_flags -gencode=arch=compute_90a,code=sm_90a)
else()
  # The Hopper path is then never chosen, but must still link.
  set(hopper_flags -gencode=arch=compute_90a,code=compute_90a ${SERRATE_CUDA_HASTE})
endif()

# name_sm90.cu is for Hopper alone.
function(serrate_set_cuda_architectures)
  foreach(source IN LISTS ARGN)
    if(source MATCHES "_sm90\\.cu$")
      set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS "${hopper_flags}")
    elseif(source MATCHES "\\.cu$")
      set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS "${portable_flags}")
    endif()
  endforeach()
  set_source_files_properties(src/cuda/runtime/runtime.cpp PROPERTIES
    COMPILE_DEFINITIONS "SERRATE_MACHINE_CODE=${machine_code};SERRATE_HAS_PTX=${has_ptx}")
endfunction()

string(APPEND CMAKE_CUDA_FLAGS " --expt-relaxed-constexpr --compress-mode=size")
