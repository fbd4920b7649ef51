# Reads the operations and the fields of their structs from the public headers, and writes the table that operations.h
# includes. A wrapper links serrate_operation_table to get both.
include_guard(GLOBAL)

block()
  file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/serrate/*.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${headers})
  set(definitions "")
  set(rows "")
  foreach(header IN LISTS headers)
    file(READ ${header} text)
    string(REGEX REPLACE "/\\*([^*]|\\*+[^*/])*\\*+/" "" text "${text}")
    string(REPLACE ";" "," text "${text}") # A semicolon would split a CMake list.
    string(REGEX MATCHALL "[a-z0-9_]+_workspace_size\\([^)]*\\)" queries "${text}")
    foreach(query IN LISTS queries)
      string(REGEX MATCH "serrate_(.+)_workspace_size.*const ([a-z0-9_]+)" query "${query}")
      set(name ${CMAKE_MATCH_1})
      set(struct ${CMAKE_MATCH_2})
      string(REGEX MATCH "struct ${struct} {([^}]*)}" body "${text}")
      string(REGEX REPLACE "[ \n]*[a-z0-9_]+ +([a-z0-9_]+),[ \n]*" "\n  FIELD(${struct}, \\1)," fields "${CMAKE_MATCH_1}")
      string(APPEND definitions "DEFINE_OPERATION(${name}, ${struct},${fields}\n  {NULL})\n")
      string(APPEND rows "  &${name}_operation,\n")
    endforeach()
  endforeach()
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/operations/operations.inc @ONLY
       CONTENT "@definitions@static const Operation* const kOperations[] = {\n@rows@};\n")
endblock()

add_library(serrate_operation_table INTERFACE)
target_include_directories(serrate_operation_table INTERFACE ${CMAKE_CURRENT_LIST_DIR} ${PROJECT_BINARY_DIR}/operations)
