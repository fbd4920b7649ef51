// A whole call in C, for the case whose host time matters: plain PyTorch tensors on the current GPU, and one output.
//
// It uses the same struct setters and entries as Call in _call.py, which takes twice as long. Whatever is unusual or
// wrong is declined before anything is enqueued, and Call then handles it or names the error.
#ifndef SERRATE_PYTHON_SHORTCUT_H
#define SERRATE_PYTHON_SHORTCUT_H

#include "tensors.h"

// The items of _Shortcut in _call.py, and of Hooks in _kinds.py.
enum { kHooksByType, kReadyContext, kNewArgs, kSetters, kWorkspaceSize, kRun, kLastSize, kOutput, kLastAxisFrom };
enum { kDeviceType, kCurrentDevice, kCurrentStream, kAllocate, kRelease, kMarkWritten, kIsGradEnabled, kEmpty };

// Asking for the workspace's size repeats the entry's checks. While calls need no more than this, they just get it.
enum { kUsualWorkspace = 512 * 1024 };

typedef struct Shortcut {
  PyObject* operation;
  PyObject* hooks;
  PyObject* first;
  // The rest are owned, and may be NULL.
  PyObject* args;
  PyObject* out;
  PyObject* device;
  PyObject* stream;
  PyObject* context;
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

static bool is_plain(const Shortcut* call, PyObject* tensor) {
  static PyObject* requires_grad = NULL;
  static PyObject* is_neg = NULL;
  if (Py_TYPE(tensor) != Py_TYPE(call->first)) return false;
  if (!is_false(PyObject_CallMethodObjArgs(tensor, interned(&is_neg, "is_neg"), NULL))) return false;
  return is_false(PyObject_GetAttr(tensor, interned(&requires_grad, "requires_grad"))) ||
         (!PyErr_Occurred() && is_false(PyObject_CallNoArgs(PyTuple_GetItem(call->hooks, kIsGradEnabled))));
}

static bool set_field(const Shortcut* call, PyObject* name, PyObject* value) {
  PyObject* setter = PyDict_GetItem(PyTuple_GetItem(call->operation, kSetters), name);
  return setter != NULL && succeeded(PyObject_CallFunctionObjArgs(setter, call->args, value, NULL));
}

static bool set_fields(const Shortcut* call, PyObject* values, bool are_tensors) {
  PyObject* name = NULL;
  PyObject* value = NULL;
  for (Py_ssize_t position = 0; PyDict_Next(values, &position, &name, &value);) {
    if (value == Py_None || (value == Py_False && !are_tensors)) continue;
    if ((are_tensors && !is_plain(call, value)) || !set_field(call, name, value)) return false;
  }
  return true;
}

// The raw allocators work on the current device alone.
static bool find_stream(Shortcut* call, const serrate_tensor* first) {
  if (first->device_type != PyLong_AsLong(PyTuple_GetItem(call->hooks, kDeviceType))) return false;
  call->device = PyObject_CallNoArgs(PyTuple_GetItem(call->hooks, kCurrentDevice));
  if (call->device == NULL || PyLong_AsLong(call->device) != device_of(first)) return false;
  call->stream = CALL_ITEM(call->hooks, kCurrentStream, call->device);
  return call->stream != NULL;
}

static PyObject* new_output(const Shortcut* call, serrate_tensor* first, PyObject* inputs) {
  static PyObject* dtype_name = NULL;
  PyObject* source = PyDict_GetItem(inputs, PyTuple_GetItem(call->operation, kLastAxisFrom));
  serrate_tensor columns;
  if (source == NULL || !read_tensor(source, &columns) || columns.rank == 0 || first->rank == 0) return NULL;
  first->shape[first->rank - 1] = columns.shape[columns.rank - 1];
  int64_t step = 1;
  for (int32_t axis = first->rank; axis-- > 0;) {
    first->strides[axis] = step;
    if (__builtin_mul_overflow(step, first->shape[axis] > 0 ? first->shape[axis] : 1, &step)) return NULL;
  }
  PyObject* sizes = integers_of(first->shape, first->rank);
  PyObject* strides = sizes != NULL ? integers_of(first->strides, first->rank) : NULL;
  PyObject* dtype = strides != NULL ? PyObject_GetAttr(call->first, interned(&dtype_name, "dtype")) : NULL;
  PyObject* out = dtype != NULL ? CALL_ITEM(call->hooks, kEmpty, sizes, strides, dtype) : NULL;
  Py_XDECREF(dtype);
  Py_XDECREF(strides);
  Py_XDECREF(sizes);
  return out;
}

static bool prepare(Shortcut* call, PyObject* inputs, PyObject* scalars, PyObject* given) {
  serrate_tensor first;
  if (!read_tensor(call->first, &first) || !find_stream(call, &first)) return false;
  call->args = PyObject_CallNoArgs(PyTuple_GetItem(call->operation, kNewArgs));
  if (call->args == NULL || !set_fields(call, inputs, true) || !set_fields(call, scalars, false)) return false;
  if (given != Py_None && !(is_plain(call, given) && succeeded(CALL_ITEM(call->hooks, kMarkWritten, given)))) {
    return false;
  }
  call->out = given != Py_None ? Py_NewRef(given) : new_output(call, &first, inputs);
  return call->out != NULL && Py_TYPE(call->out) == Py_TYPE(call->first) &&
         set_field(call, PyTuple_GetItem(call->operation, kOutput), call->out);
}

typedef enum Outcome { kDone, kDeclined, kFailed } Outcome;

// The framework's allocator reuses the workspace in stream order, so it is released at once.
static Outcome enqueue(const Shortcut* call, long long workspace_bytes) {
  PyObject* size = PyLong_FromLongLong(workspace_bytes);
  PyObject* workspace = size != NULL ? CALL_ITEM(call->hooks, kAllocate, size, call->stream) : NULL;
  Outcome outcome = kDeclined;
  if (workspace != NULL) {
    PyObject* result = CALL_ITEM(call->operation, kRun, call->context, call->args, workspace, size, call->stream);
    PyObject* error[3];
    PyErr_Fetch(&error[0], &error[1], &error[2]);
    const bool released = succeeded(CALL_ITEM(call->hooks, kRelease, workspace));
    if (result == NULL) PyErr_Restore(error[0], error[1], error[2]);
    outcome = succeeded(result) && released ? kDone : kFailed;
  }
  Py_XDECREF(workspace);
  Py_XDECREF(size);
  return outcome;
}

// Asks for the workspace's size, and remembers it for the next call. Negative if the arguments are refused.
static long long query_size(const Shortcut* call) {
  PyObject* size = CALL_ITEM(call->operation, kWorkspaceSize, call->context, call->args);
  if (size == NULL) return -1;
  const long long bytes = PyLong_AsLongLong(size);
  return PyList_SetItem(PyTuple_GetItem(call->operation, kLastSize), 0, size) == 0 ? bytes : -1;
}

static Outcome run_prepared(Shortcut* call) {
  call->context = CALL_ITEM(call->operation, kReadyContext, call->device);
  if (call->context == NULL) return kFailed;  // An earlier call's fault is raised only once.
  PyObject* error[3] = {NULL, NULL, NULL};
  PyObject* last_size = PyList_GetItem(PyTuple_GetItem(call->operation, kLastSize), 0);
  const bool guesses = last_size != Py_None && PyLong_AsLongLong(last_size) <= kUsualWorkspace;
  if (guesses) {
    const Outcome outcome = enqueue(call, kUsualWorkspace);
    if (outcome != kFailed || !PyErr_ExceptionMatches(PyExc_Exception)) return outcome;
    PyErr_Fetch(&error[0], &error[1], &error[2]);
  }
  const long long bytes = query_size(call);
  if (guesses && bytes >= 0 && bytes <= kUsualWorkspace) {  // The guess was not at fault, and work may have begun.
    PyErr_Restore(error[0], error[1], error[2]);
    return kFailed;
  }
  for (int part = 0; part < 3; ++part) Py_XDECREF(error[part]);
  return bytes < 0 ? kDeclined : enqueue(call, bytes);
}

// Returns the output, or None if the call is declined.
static PyObject* run_shortcut(PyObject* operation, PyObject* inputs, PyObject* scalars, PyObject* given) {
  Shortcut call = {.operation = operation};
  Py_ssize_t position = 0;
  if (!PyDict_Next(inputs, &position, NULL, &call.first)) Py_RETURN_NONE;
  call.hooks = PyDict_GetItem(PyTuple_GetItem(operation, kHooksByType), (PyObject*)Py_TYPE(call.first));
  if (call.hooks == NULL) Py_RETURN_NONE;
  const Outcome outcome = prepare(&call, inputs, scalars, given) ? run_prepared(&call) : kDeclined;
  if (outcome == kDeclined && PyErr_ExceptionMatches(PyExc_Exception)) PyErr_Clear();
  PyObject* result = PyErr_Occurred() ? NULL : Py_NewRef(outcome == kDone ? call.out : Py_None);
  PyObject* owned[] = {call.args, call.out, call.device, call.stream, call.context};
  for (size_t index = 0; index < sizeof owned / sizeof(PyObject*); ++index) Py_XDECREF(owned[index]);
  return result;
}

#endif
