// Every operation in one form: its entries, and the fields of its struct by name. So a binding needs no code for each
// operation or field. operations.cmake writes the table from the public headers.
#ifndef SERRATE_BINDINGS_OPERATIONS_H
#define SERRATE_BINDINGS_OPERATIONS_H

#include <stddef.h>
#include <string.h>

#include "serrate/serrate.h"

enum { kMostArgsBytes = 16384 };

typedef enum FieldType { kTensorField, kDoubleField, kInt64Field, kInt32Field } FieldType;

typedef struct Field {
  const char* name;  // NULL ends a list.
  int32_t offset;
  FieldType type;
} Field;

typedef struct Operation {
  const char* name;
  const Field* fields;
  int32_t args_bytes;
  serrate_error* (*workspace_size)(serrate_context* context, const void* args, int64_t* bytes);
  serrate_error* (*run)(serrate_context* context, const void* args, void* workspace, int64_t bytes, void* stream);
} Operation;

// clang-format off
#define FIELD(Args, field)                                                                                     \
  {#field, offsetof(Args, field), _Generic(((Args*)NULL)->field, serrate_tensor: kTensorField,                 \
                                           double: kDoubleField, int64_t: kInt64Field, int32_t: kInt32Field)}

#define DEFINE_OPERATION(name, Args, ...)                                                                      \
  _Static_assert(sizeof(Args) <= kMostArgsBytes, "raise kMostArgsBytes");                                      \
  static serrate_error* size_##name(serrate_context* context, const void* args, int64_t* bytes) {              \
    return serrate_##name##_workspace_size(context, args, bytes);                                              \
  }                                                                                                            \
  static serrate_error* run_##name(serrate_context* context, const void* args, void* workspace, int64_t bytes, \
                                   void* stream) {                                                             \
    return serrate_##name(context, args, workspace, bytes, stream);                                            \
  }                                                                                                            \
  static const Field name##_fields[] = {__VA_ARGS__};                                                          \
  static const Operation name##_operation = {#name, name##_fields, sizeof(Args), size_##name, run_##name};
// clang-format on

#include "operations.inc"

// NULL if there is none of this name.
static const Operation* find_operation(const char* name) {
  for (size_t index = 0; index < sizeof kOperations / sizeof(Operation*); ++index) {
    if (strcmp(kOperations[index]->name, name) == 0) return kOperations[index];
  }
  return NULL;
}

#endif
