# What release 1.0 promised. The client sees only that release's headers, in vendor/, and runs on this build's library.

file(GLOB sources CONFIGURE_DEPENDS client/*.c)
add_executable(serrate_client_1_0 ${sources})
target_include_directories(serrate_client_1_0 PRIVATE vendor)
target_compile_options(serrate_client_1_0 PRIVATE -O0 -Wall -Wextra -pedantic-errors)
# The target `serrate` would bring today's headers with it.
target_link_libraries(serrate_client_1_0 PRIVATE $<LINK_ONLY:serrate> m)
set_target_properties(serrate_client_1_0 PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
add_test(NAME abi/client_1_0 COMMAND serrate_client_1_0 ${CMAKE_CURRENT_SOURCE_DIR}/tuning.txt)
