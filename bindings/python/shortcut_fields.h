// The fields of the structs that shortcut.h fills, by name. A call that needs a field which is not here is declined.
#ifndef SERRATE_PYTHON_SHORTCUT_FIELDS_H
#define SERRATE_PYTHON_SHORTCUT_FIELDS_H

#include <stddef.h>

#include "serrate/attention.h"
#include "tensors.h"

typedef enum FieldType { kTensorField, kDoubleField, kInt64Field, kInt32Field } FieldType;

typedef struct Field {
  const char* name;  // NULL ends a list.
  size_t offset;
  FieldType type;
  PyObject* key;  // The name, interned on first use.
} Field;

// clang-format off
#define FIELD_OF(Args, field)                                                                          \
  {#field, offsetof(Args, field), _Generic(((Args*)NULL)->field, serrate_tensor: kTensorField,         \
                                           double: kDoubleField, int64_t: kInt64Field, int32_t: kInt32Field)}

#define FIELD(field) FIELD_OF(serrate_attention_args, field)
static Field attention_fields[] = {
    FIELD(q), FIELD(k), FIELD(v), FIELD(q_offsets), FIELD(causal), FIELD(kv_offsets), FIELD(q_lengths),
    FIELD(kv_lengths), FIELD(scale), FIELD(softcap), FIELD(left_span), FIELD(right_span), FIELD(align),
    FIELD(batch_invariant), FIELD(allow_tf32), FIELD(bias), FIELD(block_bias), FIELD(relative_bias),
    FIELD(alibi_slopes), FIELD(sinks), FIELD(page_table), FIELD(k_scale), FIELD(v_scale), FIELD(dropout_state),
    FIELD(dropout_rate), FIELD(dropout_seed), FIELD(dropout_offset), FIELD(dropout_mode), FIELD(dropout_inference),
    {NULL}};
#undef FIELD

#define FIELD(field) FIELD_OF(serrate_padded_attention_args, field)
static Field padded_attention_fields[] = {
    FIELD(q), FIELD(k), FIELD(v), FIELD(q_lengths), FIELD(kv_lengths), FIELD(mask), FIELD(scale),
    FIELD(pre_cache_length), FIELD(causal), FIELD(allow_tf32), {NULL}};
#undef FIELD
// clang-format on

// Python interns the names in its source, so comparing addresses is enough.
static const Field* find_field(Field* fields, PyObject* name) {
  for (Field* field = fields; field->name != NULL; ++field) {
    if (interned(&field->key, field->name) == name) return field;
  }
  return NULL;
}

static bool set_number(FieldType type, PyObject* value, void* place) {
  if (type == kDoubleField) {
    *(double*)place = PyFloat_AsDouble(value);
    return !PyErr_Occurred();
  }
  const long long number = PyLong_AsLongLong(value);
  if (type == kInt64Field) {
    *(int64_t*)place = number;
  } else {
    *(int32_t*)place = (int32_t)number;
  }
  return !PyErr_Occurred() && (type == kInt64Field || number == (int32_t)number);
}

#endif
