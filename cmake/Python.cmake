# The Python package. It is importable from the build folder's python/, and the component `python` is the wheel.

option(SERRATE_PYTHON "Build the Python package" OFF)
if(NOT SERRATE_PYTHON)
  return()
endif()

include(${PROJECT_SOURCE_DIR}/bindings/operations.cmake)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(SWIG 4.1 REQUIRED COMPONENTS python)
if(SKBUILD_SABI_COMPONENT AND SWIG_VERSION VERSION_LESS 4.2)
  message(FATAL_ERROR "SWIG is ${SWIG_VERSION}; an abi3 wheel needs 4.2 or later, which `pip install swig` gives.")
endif()

block()
  set(bindings ${PROJECT_SOURCE_DIR}/bindings)
  set(package ${PROJECT_BINARY_DIR}/python/serrate)
  set(wrapper ${PROJECT_BINARY_DIR}/python/wrapper.c)
  file(MAKE_DIRECTORY ${package})
  file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/serrate/*.h)
  add_custom_command(
    OUTPUT ${wrapper} ${package}/_structs.py
    COMMAND ${SWIG_EXECUTABLE} -python -Werror -module _structs -interface _native -I${PROJECT_SOURCE_DIR}/include
            -outdir ${package} -o ${wrapper} ${bindings}/serrate.i
    DEPENDS ${bindings}/serrate.i ${bindings}/python/typemaps.i ${headers}
    COMMENT "Generating the Python wrapper"
    VERBATIM)

  Python_add_library(serrate_python MODULE ${wrapper})
  target_include_directories(serrate_python PRIVATE ${bindings}/python)
  target_link_libraries(serrate_python PRIVATE serrate serrate_operation_table)
  target_compile_options(serrate_python PRIVATE -O2)
  set_target_properties(serrate_python PROPERTIES
    OUTPUT_NAME _native
    SUFFIX .${Python_SOABI}.so
    LIBRARY_OUTPUT_DIRECTORY ${package}
    C_VISIBILITY_PRESET hidden
    INSTALL_RPATH $ORIGIN)
  if(SKBUILD_SABI_COMPONENT)
    # A function outside the stable ABI is then undeclared, which C lets pass.
    target_compile_options(serrate_python PRIVATE -Werror=implicit-function-declaration)
    target_compile_definitions(serrate_python PRIVATE Py_LIMITED_API=0x030B0000)
    set_target_properties(serrate_python PROPERTIES SUFFIX .abi3.so)
  endif()

  # The link of a module that was since deleted would dangle.
  file(GLOB earlier ${package}/*.py)
  foreach(link IN LISTS earlier)
    if(NOT EXISTS ${link})
      file(REMOVE ${link})
    endif()
  endforeach()
  file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${bindings}/python/serrate ${bindings}/python/serrate/*.*)
  foreach(module IN LISTS modules ITEMS torch)
    file(CREATE_LINK ${bindings}/python/serrate/${module} ${package}/${module} SYMBOLIC)
  endforeach()

  if(SKBUILD)
    install(TARGETS serrate_python DESTINATION serrate COMPONENT python)
    install(FILES ${package}/_structs.py DESTINATION serrate COMPONENT python)
    # A wheel holds no links, so the library goes in once, under the name that the module asks for.
    install(PROGRAMS $<TARGET_FILE:serrate> RENAME $<TARGET_SONAME_FILE_NAME:serrate> DESTINATION serrate
            COMPONENT python)
    target_link_options(serrate PRIVATE $<$<CONFIG:Release>:LINKER:--strip-all>)
  endif()
endblock()
