# The serrate command. It sees the public headers only.

find_path(SERRATE_CLI11_INCLUDE CLI/CLI.hpp REQUIRED)

file(GLOB command_sources CONFIGURE_DEPENDS src/cli/*.cpp)
add_executable(serrate_command ${command_sources})
target_include_directories(serrate_command SYSTEM PRIVATE ${SERRATE_CLI11_INCLUDE} ${SERRATE_FMT_INCLUDE})
target_compile_definitions(serrate_command PRIVATE FMT_HEADER_ONLY)
# Optimising CLI11 only lengthens the build.
target_compile_options(serrate_command PRIVATE -Wall -Wextra -Wshadow -O0)
set_source_files_properties(src/cli/line_reader.cpp src/cli/shape_table.cpp PROPERTIES COMPILE_OPTIONS -O2)
target_link_libraries(serrate_command PRIVATE serrate)
set_target_properties(serrate_command PROPERTIES OUTPUT_NAME serrate RUNTIME_OUTPUT_DIRECTORY bin)

# Linked apart. CMake would make room for this run path in the other with an empty entry, which is the working folder.
add_executable(serrate_installed_command $<TARGET_OBJECTS:serrate_command>)
target_link_libraries(serrate_installed_command PRIVATE serrate)
set_target_properties(serrate_installed_command PROPERTIES
  OUTPUT_NAME serrate
  LINKER_LANGUAGE CXX
  RUNTIME_OUTPUT_DIRECTORY to_install
  BUILD_WITH_INSTALL_RPATH ON)
if(SKBUILD)
  # Beside the library, since the way there from bin/ differs with each Python. _command.py starts it.
  set_target_properties(serrate_installed_command PROPERTIES INSTALL_RPATH $ORIGIN)
  install(TARGETS serrate_installed_command DESTINATION serrate COMPONENT python)
else()
  file(RELATIVE_PATH command_to_library ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(serrate_installed_command PROPERTIES INSTALL_RPATH $ORIGIN/${command_to_library})
  install(TARGETS serrate_installed_command)
endif()
