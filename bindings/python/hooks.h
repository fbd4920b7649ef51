// Reads and makes a framework's plain tensors on its current GPU with no Python code, which halves a call's host time.
//
// A function here that cannot serve returns false or NULL, perhaps with an exception set, and has enqueued nothing.
#ifndef SERRATE_PYTHON_HOOKS_H
#define SERRATE_PYTHON_HOOKS_H

#include "tensors.h"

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
  kDtypes
};

#define CALL_HOOK(hooks, hook, ...) PyObject_CallFunctionObjArgs(PyTuple_GetItem(hooks, hook), __VA_ARGS__, NULL)

// These two steal a call's result, which is NULL if it failed.
static bool succeeded(PyObject* result) {
  Py_XDECREF(result);
  return result != NULL;
}

static bool is_false(PyObject* result) {
  Py_XDECREF(result);
  return result == Py_False;
}

// `object` is of a type that has these hooks. It is plain unless it is a negated view or needs a gradient.
static bool read_plain(PyObject* hooks, PyObject* object, serrate_tensor* tensor) {
  static PyObject* requires_grad = NULL;
  static PyObject* is_neg = NULL;
  if (!read_tensor(object, tensor)) return false;
  if (!is_false(PyObject_CallMethodObjArgs(object, interned(&is_neg, "is_neg"), NULL))) return false;
  return tensor->dtype == SERRATE_DTYPE_INT32 || tensor->dtype == SERRATE_DTYPE_INT64 ||
         is_false(PyObject_GetAttr(object, interned(&requires_grad, "requires_grad"))) ||
         (!PyErr_Occurred() && is_false(PyObject_CallNoArgs(PyTuple_GetItem(hooks, kIsGradEnabled))));
}

// The number of the tensor's device, if that is the current one. The raw allocators work on no other.
static PyObject* current_device(PyObject* hooks, const serrate_tensor* tensor) {
  if (tensor->device_type != PyLong_AsLong(PyTuple_GetItem(hooks, kDeviceType))) return NULL;
  PyObject* device = PyObject_CallNoArgs(PyTuple_GetItem(hooks, kCurrentDevice));
  if (device != NULL && PyLong_AsLong(device) != device_of(tensor)) Py_CLEAR(device);
  return device;
}

// A row-major tensor of this type and shape.
static PyObject* new_plain(PyObject* hooks, const serrate_tensor* description) {
  int64_t steps[SERRATE_MAX_RANK];
  int64_t step = 1;
  for (int32_t axis = description->rank; axis-- > 0;) {
    steps[axis] = step;
    step *= description->shape[axis] > 0 ? description->shape[axis] : 1;  // The library has bounded the product.
  }
  PyObject* code = PyLong_FromLong(description->dtype);
  PyObject* dtype = code != NULL ? PyDict_GetItem(PyTuple_GetItem(hooks, kDtypes), code) : NULL;
  PyObject* sizes = dtype != NULL ? integers_of(description->shape, description->rank) : NULL;
  PyObject* strides = sizes != NULL ? integers_of(steps, description->rank) : NULL;
  PyObject* made = strides != NULL ? CALL_HOOK(hooks, kEmpty, sizes, strides, dtype) : NULL;
  Py_XDECREF(strides);
  Py_XDECREF(sizes);
  Py_XDECREF(code);
  return made;
}

#endif
