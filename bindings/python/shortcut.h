// A whole attention call in C, for the case whose host time matters: plain PyTorch tensors on the current GPU.
//
// Call in _call.py takes twice as long. Whatever is unusual or wrong is declined before anything is enqueued, and Call
// then handles it or names the error. This is part of SWIG's wrapper, whose run-time unwraps the context.
#ifndef SERRATE_PYTHON_SHORTCUT_H
#define SERRATE_PYTHON_SHORTCUT_H

#include "errors.h"
#include "shortcut_fields.h"

// The items of Hooks in _kinds.py.
enum {
  kDeviceType,
  kCurrentDevice,
  kCurrentStream,
  kAllocate,
  kRelease,
  kMarkWritten,
  kIsGradEnabled,
  kEmpty,
  kFloat32
};

// Asking for the workspace's size repeats the entry's checks. While calls need no more than this, they just get it.
enum { kUsualWorkspace = 512 * 1024 };

typedef struct Operation {
  Field* fields;
  serrate_error* (*workspace_size)(serrate_context* context, const void* args, int64_t* bytes);
  serrate_error* (*run)(serrate_context* context, const void* args, void* workspace, int64_t bytes, void* stream);
  bool guesses;  // Whether the last size that was asked for was a usual one.
} Operation;

typedef struct Shortcut {
  Operation* operation;
  void* args;
  serrate_tensor *q, *v, *out, *lse;  // Within args. lse is NULL unless it is wanted.
  PyObject* hooks;
  PyObject* first;
  serrate_context* context;
  // The rest are owned, and may be NULL.
  PyObject* results[2];
  PyObject* device;
  PyObject* stream;
} Shortcut;

#define CALL_ITEM(tuple, item, ...) PyObject_CallFunctionObjArgs(PyTuple_GetItem(tuple, item), __VA_ARGS__, NULL)

// These two steal a call's result, which is NULL if it failed.
static bool succeeded(PyObject* result) {
  Py_XDECREF(result);
  return result != NULL;
}

static bool is_false(PyObject* result) {
  Py_XDECREF(result);
  return result == Py_False;
}

static bool read_plain(const Shortcut* call, PyObject* object, serrate_tensor* tensor) {
  static PyObject* requires_grad = NULL;
  static PyObject* is_neg = NULL;
  if (Py_TYPE(object) != Py_TYPE(call->first) || !read_tensor(object, tensor)) return false;
  if (!is_false(PyObject_CallMethodObjArgs(object, interned(&is_neg, "is_neg"), NULL))) return false;
  return tensor->dtype == SERRATE_DTYPE_INT32 || tensor->dtype == SERRATE_DTYPE_INT64 ||
         is_false(PyObject_GetAttr(object, interned(&requires_grad, "requires_grad"))) ||
         (!PyErr_Occurred() && is_false(PyObject_CallNoArgs(PyTuple_GetItem(call->hooks, kIsGradEnabled))));
}

static bool set_fields(const Shortcut* call, PyObject* values) {
  PyObject* name = NULL;
  PyObject* value = NULL;
  for (Py_ssize_t position = 0; PyDict_Next(values, &position, &name, &value);) {
    if (value == Py_None) continue;
    const Field* field = find_field(call->operation->fields, name);
    if (field == NULL) return false;
    void* place = (char*)call->args + field->offset;
    if (!(field->type == kTensorField ? read_plain(call, value, place) : set_number(field->type, value, place))) {
      return false;
    }
  }
  return true;
}

// The raw allocators work on the current device alone.
static bool find_stream(Shortcut* call) {
  if (call->q->device_type != PyLong_AsLong(PyTuple_GetItem(call->hooks, kDeviceType))) return false;
  call->device = PyObject_CallNoArgs(PyTuple_GetItem(call->hooks, kCurrentDevice));
  if (call->device == NULL || PyLong_AsLong(call->device) != device_of(call->q)) return false;
  call->stream = CALL_ITEM(call->hooks, kCurrentStream, call->device);
  return call->stream != NULL;
}

// A row-major tensor of the rank and shape that `tensor` has, which then describes it.
static PyObject* new_output(const Shortcut* call, serrate_tensor* tensor, PyObject* dtype) {
  int64_t step = 1;
  for (int32_t axis = tensor->rank; axis-- > 0;) {
    tensor->strides[axis] = step;
    if (__builtin_mul_overflow(step, tensor->shape[axis] > 0 ? tensor->shape[axis] : 1, &step)) return NULL;
  }
  PyObject* sizes = integers_of(tensor->shape, tensor->rank);
  PyObject* strides = sizes != NULL ? integers_of(tensor->strides, tensor->rank) : NULL;
  PyObject* made = strides != NULL ? CALL_ITEM(call->hooks, kEmpty, sizes, strides, dtype) : NULL;
  Py_XDECREF(strides);
  Py_XDECREF(sizes);
  if (made != NULL && (Py_TYPE(made) != Py_TYPE(call->first) || !read_tensor(made, tensor))) Py_CLEAR(made);
  return made;
}

static PyObject* find_out(const Shortcut* call, PyObject* given) {
  static PyObject* dtype_name = NULL;
  if (given != Py_None) {
    const bool is_ready = read_plain(call, given, call->out) && succeeded(CALL_ITEM(call->hooks, kMarkWritten, given));
    return is_ready ? Py_NewRef(given) : NULL;
  }
  *call->out = *call->q;
  call->out->shape[call->q->rank - 1] = call->v->shape[call->v->rank - 1];
  PyObject* dtype = PyObject_GetAttr(call->first, interned(&dtype_name, "dtype"));
  PyObject* out = dtype != NULL ? new_output(call, call->out, dtype) : NULL;
  Py_XDECREF(dtype);
  return out;
}

// From [..., tokens, heads, dim] to [..., heads, tokens].
static PyObject* new_lse(const Shortcut* call) {
  const int32_t rank = call->q->rank - 1;
  *call->lse = *call->q;
  call->lse->rank = rank;
  call->lse->shape[rank - 2] = call->q->shape[rank - 1];
  call->lse->shape[rank - 1] = call->q->shape[rank - 2];
  return new_output(call, call->lse, PyTuple_GetItem(call->hooks, kFloat32));
}

static bool prepare(Shortcut* call, PyObject* inputs, PyObject* scalars, PyObject* given) {
  if (!set_fields(call, inputs) || !set_fields(call, scalars)) return false;
  if (call->q->rank < 3 || call->v->rank < 3 || !find_stream(call)) return false;
  call->results[0] = find_out(call, given);
  if (call->results[0] != NULL && call->lse != NULL) call->results[1] = new_lse(call);
  return call->results[call->lse != NULL] != NULL;
}

// Returns false if Python failed before the entry ran. The framework's allocator reuses the workspace in stream order,
// so it is released at once.
static bool enqueue(const Shortcut* call, int64_t bytes, serrate_error** error) {
  PyObject* size = PyLong_FromLongLong(bytes);
  PyObject* workspace = size != NULL ? CALL_ITEM(call->hooks, kAllocate, size, call->stream) : NULL;
  Py_XDECREF(size);
  if (workspace == NULL) return false;
  void* address = PyLong_AsVoidPtr(workspace);
  void* stream = PyLong_AsVoidPtr(call->stream);
  PyThreadState* released = PyEval_SaveThread();
  *error = call->operation->run(call->context, call->args, address, bytes, stream);
  PyEval_RestoreThread(released);
  Py_XDECREF(CALL_ITEM(call->hooks, kRelease, workspace));
  Py_DECREF(workspace);
  return true;
}

// Negative if the arguments are refused.
static int64_t query_size(const Shortcut* call) {
  int64_t bytes = -1;
  serrate_error* refusal = call->operation->workspace_size(call->context, call->args, &bytes);
  if (refusal == NULL) call->operation->guesses = bytes <= kUsualWorkspace;
  serrate_error_destroy(refusal);
  return bytes;
}

// Returns false to decline. Otherwise the entry has run, or an exception is set that must reach the caller.
static bool run_prepared(Shortcut* call, PyObject* ready_context) {
  PyObject* context = PyObject_CallFunctionObjArgs(ready_context, call->device, NULL);
  if (context == NULL) return true;  // An earlier call's fault is raised only once.
  void* handle = NULL;
  SWIG_ConvertPtr(context, &handle, NULL, 0);  // Contexts live as long as the process.
  Py_DECREF(context);
  call->context = handle;
  serrate_error* error = NULL;
  const bool guesses = call->operation->guesses;
  if (guesses && !enqueue(call, kUsualWorkspace, &error)) return false;
  if (!guesses || (error != NULL && !PyErr_Occurred())) {
    const int64_t bytes = query_size(call);
    if (!guesses || bytes < 0 || bytes > kUsualWorkspace) {  // Otherwise the guess was right, and work may have begun.
      serrate_error_destroy(error);
      if (bytes < 0 || !enqueue(call, bytes, &error)) return false;
    }
  }
  if (error != NULL) {
    PyErr_Clear();
    raise_error(error);
  }
  return true;
}

// Returns the output, with the log-sum-exp if that is wanted, or None if the call is declined.
static PyObject* run_shortcut(Shortcut* call, PyObject* hooks_by_type, PyObject* ready_context, PyObject* inputs,
                              PyObject* scalars, PyObject* given) {
  Py_ssize_t position = 0;
  if (!PyDict_Next(inputs, &position, NULL, &call->first)) Py_RETURN_NONE;
  call->hooks = PyDict_GetItem(hooks_by_type, (PyObject*)Py_TYPE(call->first));
  if (call->hooks == NULL) Py_RETURN_NONE;
  const bool is_taken = prepare(call, inputs, scalars, given) && run_prepared(call, ready_context);
  if (!is_taken && PyErr_ExceptionMatches(PyExc_Exception)) PyErr_Clear();
  PyObject* result = NULL;
  if (!PyErr_Occurred()) {
    result = is_taken && call->lse != NULL ? PyTuple_Pack(2, call->results[0], call->results[1])
                                           : Py_NewRef(is_taken ? call->results[0] : Py_None);
  }
  PyObject* owned[] = {call->results[0], call->results[1], call->device, call->stream};
  for (size_t index = 0; index < sizeof owned / sizeof(PyObject*); ++index) Py_XDECREF(owned[index]);
  return result;
}

#define DEFINE_OPERATION(name)                                                                                 \
  static serrate_error* size_##name(serrate_context* context, const void* args, int64_t* bytes) {              \
    return serrate_##name##_workspace_size(context, args, bytes);                                              \
  }                                                                                                            \
  static serrate_error* run_##name(serrate_context* context, const void* args, void* workspace, int64_t bytes, \
                                   void* stream) {                                                             \
    return serrate_##name(context, args, workspace, bytes, stream);                                            \
  }                                                                                                            \
  static Operation name##_operation = {name##_fields, size_##name, run_##name, false};

DEFINE_OPERATION(attention)
DEFINE_OPERATION(padded_attention)

// `inputs` and `scalars` map the names of fields to values, and start with q. `out` may be None.
static PyObject* attention_shortcut(PyObject* hooks_by_type, PyObject* ready_context, PyObject* inputs,
                                    PyObject* scalars, PyObject* out, int32_t wants_lse) {
  serrate_attention_args args = {.struct_size = sizeof args};
  Shortcut call = {&attention_operation, &args, &args.q, &args.v, &args.out, wants_lse ? &args.lse : NULL};
  return run_shortcut(&call, hooks_by_type, ready_context, inputs, scalars, out);
}

static PyObject* padded_attention_shortcut(PyObject* hooks_by_type, PyObject* ready_context, PyObject* inputs,
                                           PyObject* scalars, PyObject* out) {
  serrate_padded_attention_args args = {.struct_size = sizeof args};
  Shortcut call = {&padded_attention_operation, &args, &args.q, &args.v, &args.out};
  return run_shortcut(&call, hooks_by_type, ready_context, inputs, scalars, out);
}

#endif
