# What release 1.1 promised: the client of 1.0 and checks of the added entries, which see only the headers in vendor/.

set(earlier ${CMAKE_CURRENT_SOURCE_DIR}/../v1.0)
file(GLOB sources CONFIGURE_DEPENDS client/*.c ${earlier}/client/*.c)
add_executable(serrate_client_1_1 ${sources})
# That client's main() never changes, so the added checks take the place of one of its calls.
set_property(SOURCE ${earlier}/client/main.c PROPERTY COMPILE_DEFINITIONS check_models=check_models_and_additions)
target_include_directories(serrate_client_1_1 PRIVATE vendor ${earlier}/client)
target_compile_options(serrate_client_1_1 PRIVATE -O0 -Wall -Wextra -pedantic-errors)
target_link_libraries(serrate_client_1_1 PRIVATE $<LINK_ONLY:serrate> m)
set_target_properties(serrate_client_1_1 PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
add_test(NAME abi/client_1_1 COMMAND serrate_client_1_1 ${earlier}/tuning.txt)
