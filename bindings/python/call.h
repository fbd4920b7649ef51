// The one routine behind every operation: fill its struct, make its outputs and its workspace, and call it.
//
// _call.py says how it is used. Each step first tries the framework's hooks, and leaves what they cannot serve to that
// file's Arrays. This is part of SWIG's wrapper, whose run-time unwraps the context. A function that returns false or
// NULL has set an exception, unless it says otherwise.
#ifndef SERRATE_PYTHON_CALL_H
#define SERRATE_PYTHON_CALL_H

#include "errors.h"
#include "hooks.h"
#include "operations.h"

// Asking for the workspace's size repeats the entry's checks. While calls need some but no more, they just get this.
enum { kUsualWorkspace = 512 * 1024 };

// An operation as a Python function. It lives as long as the process.
typedef struct Binding {
  PyMethodDef method;
  const Operation* operation;
  PyObject* fields;     // From each name to its index.
  const Field* status;  // The one argument that is written to.
  PyObject* make_arrays;
  PyObject* hooks_by_type;
  PyObject* ready_context;
  bool guesses;  // Whether the last size that was asked for was a usual one.
} Binding;

typedef struct Call {
  Binding* binding;
  const Operation* operation;
  PyObject* arguments;
  char* args;
  PyObject* hooks;  // NULL unless the first argument is a plain tensor on the current GPU.
  PyTypeObject* first_type;
  serrate_context* context;
  // The rest are owned, and may be NULL.
  PyObject* device;  // Only with hooks.
  PyObject* stream;
  PyObject* arrays;  // Made when it is first needed.
} Call;

// Forgets why a hook could not serve, since Arrays will name the error. False if the exception must reach the caller.
static bool fall_back(void) {
  if (PyErr_ExceptionMatches(PyExc_Exception)) PyErr_Clear();
  return !PyErr_Occurred();
}

static PyObject* arrays_of(Call* call) {
  if (call->arrays == NULL)
    call->arrays = PyObject_CallFunctionObjArgs(call->binding->make_arrays, call->arguments, NULL);
  return call->arrays;
}

#define ASK_ARRAYS(call, ...) (fall_back() && arrays_of(call) ? PyObject_CallMethod((call)->arrays, __VA_ARGS__) : NULL)

static PyObject* hooks_of(const Call* call, PyObject* object) {
  return PyDict_GetItem(call->binding->hooks_by_type, (PyObject*)Py_TYPE(object));
}

static bool has_hooks(const Call* call, PyObject* object) {
  return call->hooks != NULL && (Py_TYPE(object) == call->first_type || hooks_of(call, object) == call->hooks);
}

static const Field* find_field(const Call* call, PyObject* name) {
  PyObject* index = PyDict_GetItem(call->binding->fields, name);
  if (index != NULL) return &call->operation->fields[PyLong_AsLong(index)];
  PyErr_Format(PyExc_SystemError, "%s has no field %R", call->operation->name, name);
  return NULL;
}

static serrate_tensor* tensor_in(const Call* call, const Field* field) {
  return (serrate_tensor*)(call->args + field->offset);
}

// Steals `view`, which is NULL if it could not be made. Arrays keeps its memory alive.
static bool set_view(PyObject* view, serrate_tensor* tensor) {
  const bool is_set = view != NULL && read_tensor(view, tensor);
  Py_XDECREF(view);
  return is_set;
}

// Steals a pair of an array and its view, and returns the array.
static PyObject* set_result(PyObject* pair, serrate_tensor* tensor) {
  PyObject* array = pair != NULL && read_tensor(PyTuple_GetItem(pair, 1), tensor) ? PyTuple_GetItem(pair, 0) : NULL;
  Py_XINCREF(array);
  Py_XDECREF(pair);
  return array;
}

// The first argument decides the device and the stream.
static bool set_first(Call* call, PyObject* name, PyObject* array, serrate_tensor* tensor) {
  PyObject* hooks = hooks_of(call, array);
  if (hooks != NULL && read_plain(hooks, array, tensor) && (call->device = current_device(hooks, tensor)) != NULL &&
      (call->stream = CALL_HOOK(hooks, kCurrentStream, call->device)) != NULL) {
    call->hooks = hooks;
    call->first_type = Py_TYPE(array);
    return true;
  }
  return set_view(ASK_ARRAYS(call, "view", "O", name), tensor) &&
         (call->stream = PyObject_GetAttrString(call->arrays, "stream")) != NULL;
}

static bool set_input(Call* call, PyObject* name, PyObject* array, serrate_tensor* tensor) {
  return (has_hooks(call, array) && read_plain(call->hooks, array, tensor)) ||
         set_view(ASK_ARRAYS(call, "view", "O", name), tensor);
}

static PyObject* set_given_output(Call* call, PyObject* name, PyObject* array, serrate_tensor* tensor) {
  if (has_hooks(call, array) && read_plain(call->hooks, array, tensor) &&
      succeeded(CALL_HOOK(call->hooks, kMarkWritten, array))) {
    return Py_NewRef(array);
  }
  return set_result(ASK_ARRAYS(call, "output", "OO", name, array), tensor);
}

static PyObject* set_new_output(Call* call, PyObject* name, const serrate_tensor* description, serrate_tensor* tensor) {
  if (description->dtype == SERRATE_DTYPE_NONE) Py_RETURN_NONE;
  PyObject* made = call->hooks != NULL ? new_plain(call->hooks, description) : NULL;
  if (made != NULL && has_hooks(call, made) && read_tensor(made, tensor)) return made;
  Py_XDECREF(made);
  return set_result(
      ASK_ARRAYS(call, "new", "ONi", name, integers_of(description->shape, description->rank), description->dtype),
      tensor);
}

// Whether `given` is a Like of _call.py that holds a plain tensor, which then describes the output.
static bool read_model(const Call* call, PyObject* given, serrate_tensor* description) {
  static PyObject* name = NULL;
  if (call->hooks == NULL || !PyTuple_Check(given)) return false;
  PyObject* model = PyObject_GetAttr(given, interned(&name, "model_array"));
  const bool is_read = model != NULL && has_hooks(call, model) && read_plain(call->hooks, model, description);
  Py_XDECREF(model);
  return is_read;
}

static bool set_number(FieldType type, PyObject* value, void* place) {
  if (type == kDoubleField) {
    *(double*)place = PyFloat_AsDouble(value);
    return !PyErr_Occurred();
  }
  const long long number = PyLong_AsLongLong(value);
  if (type == kInt64Field) {
    *(int64_t*)place = number;
  } else if ((*(int32_t*)place = (int32_t)number) != number) {
    PyErr_SetString(PyExc_OverflowError, "it does not fit in 32 bits");
  }
  return !PyErr_Occurred();
}

static bool set_argument(Call* call, PyObject* name, PyObject* value, const Field* field) {
  if (field->type != kTensorField) return set_number(field->type, value, call->args + field->offset);
  serrate_tensor* tensor = tensor_in(call, field);
  if (call->stream == NULL) return set_first(call, name, value, tensor);
  if (field == call->binding->status) return succeeded(set_given_output(call, name, value, tensor));
  return set_input(call, name, value, tensor);
}

static bool set_arguments(Call* call) {
  PyObject* name = NULL;
  PyObject* value = NULL;
  for (Py_ssize_t position = 0; PyDict_Next(call->arguments, &position, &name, &value);) {
    if (value == Py_None && call->stream != NULL) continue;
    const Field* field = find_field(call, name);
    if (field == NULL) return false;
    if (!set_argument(call, name, value, field)) {
      refuse_argument(call->operation->name, name, field->type == kTensorField ? NULL : value);
      return false;
    }
  }
  return true;
}

// `dtype` is 0, or replaces the type that the library gives a new `out`.
static PyObject* set_output(Call* call, PyObject* name, PyObject* given, int64_t open_size, int32_t dtype) {
  const Field* field = PyErr_Occurred() ? NULL : find_field(call, name);
  if (field == NULL) return NULL;
  PyObject* array = NULL;
  serrate_tensor description;
  if (read_model(call, given, &description)) {
    array = set_new_output(call, name, &description, tensor_in(call, field));
  } else if (given != Py_None) {
    array = set_given_output(call, name, given, tensor_in(call, field));
  } else {
    serrate_error* error =
        serrate_describe_output(call->operation->name, call->args, field->name, open_size, &description);
    if (error != NULL) {
      raise_error(error);
      return NULL;
    }
    if (dtype != SERRATE_DTYPE_NONE && PyUnicode_CompareWithASCIIString(name, "out") == 0) description.dtype = dtype;
    array = set_new_output(call, name, &description, tensor_in(call, field));
  }
  if (array == NULL) refuse_argument(call->operation->name, name, NULL);
  return array;
}

// `sizes` is None, one size for all outputs, or a tuple with one of those for each.
static int64_t open_size_at(PyObject* sizes, Py_ssize_t index) {
  PyObject* size = PyTuple_Check(sizes) ? PyTuple_GetItem(sizes, index) : sizes;
  return size != NULL && size != Py_None ? PyLong_AsLongLong(size) : SERRATE_NO_SIZE;
}

// One output is returned as it is, and several as a tuple.
static PyObject* set_outputs(Call* call, PyObject* outputs, PyObject* sizes, int32_t dtype) {
  const Py_ssize_t count = PyDict_Size(outputs);
  PyObject* name = NULL;
  PyObject* given = NULL;
  Py_ssize_t position = 0;
  if (count == 1 && PyDict_Next(outputs, &position, &name, &given))
    return set_output(call, name, given, open_size_at(sizes, 0), dtype);
  PyObject* results = PyTuple_New(count);
  for (Py_ssize_t index = 0; results != NULL && PyDict_Next(outputs, &position, &name, &given); ++index) {
    PyObject* array = set_output(call, name, given, open_size_at(sizes, index), dtype);
    if (array == NULL || PyTuple_SetItem(results, index, array) != 0) Py_CLEAR(results);
  }
  return results;
}

// Copies the inputs whose layouts are refused, until the library gives the workspace's size. Negative on failure.
static int64_t query_size(Call* call, bool* has_copied) {
  int64_t bytes = -1;
  for (serrate_error* error; (error = call->operation->workspace_size(call->context, call->args, &bytes)) != NULL;) {
    PyObject* name = PyUnicode_FromString(serrate_error_refused_layout(error));
    PyObject* view = name != NULL ? ASK_ARRAYS(call, "copy", "O", name) : NULL;
    if (view == Py_None) {
      raise_error(error);
    } else {
      serrate_error_destroy(error);
      if (view != NULL) read_tensor(view, tensor_in(call, find_field(call, name)));
    }
    Py_XDECREF(view);
    Py_XDECREF(name);
    if (PyErr_Occurred()) return -1;
    *has_copied = true;
  }
  call->binding->guesses = bytes > 0 && bytes <= kUsualWorkspace;
  return bytes;
}

static serrate_error* enqueue(const Call* call, PyObject* workspace, int64_t bytes) {
  void* address = workspace != NULL ? PyLong_AsVoidPtr(workspace) : NULL;
  void* stream = PyLong_AsVoidPtr(call->stream);
  PyThreadState* released = PyEval_SaveThread();
  serrate_error* error = call->operation->run(call->context, call->args, address, bytes, stream);
  PyEval_RestoreThread(released);
  return error;
}

// False if the hooks gave no workspace. The framework's allocator reuses it in stream order, so it is released at once.
static bool enqueue_by_hooks(const Call* call, int64_t bytes, serrate_error** error) {
  PyObject* size = call->hooks != NULL ? PyLong_FromLongLong(bytes) : NULL;
  PyObject* workspace = size != NULL ? CALL_HOOK(call->hooks, kAllocate, size, call->stream) : NULL;
  Py_XDECREF(size);
  if (workspace == NULL) return false;
  *error = enqueue(call, workspace, bytes);
  Py_XDECREF(CALL_HOOK(call->hooks, kRelease, workspace));
  Py_DECREF(workspace);
  return true;
}

static serrate_error* enqueue_exactly(Call* call, int64_t bytes) {
  if (bytes == 0) return enqueue(call, NULL, 0);
  serrate_error* error = NULL;
  if (enqueue_by_hooks(call, bytes, &error)) return error;
  PyObject* workspace = ASK_ARRAYS(call, "workspace", "L", (long long)bytes);
  if (workspace != NULL) error = enqueue(call, workspace, bytes);
  Py_XDECREF(workspace);
  return error;
}

static bool run_entry(Call* call) {
  serrate_error* error = NULL;
  const bool has_guessed = call->binding->guesses && enqueue_by_hooks(call, kUsualWorkspace, &error);
  if (has_guessed ? error != NULL && !PyErr_Occurred() : fall_back()) {
    bool has_copied = false;
    const int64_t bytes = query_size(call, &has_copied);
    // Otherwise the guess was right, and work may have begun.
    if (!has_guessed || has_copied || bytes < 0 || bytes > kUsualWorkspace) {
      serrate_error_destroy(error);
      error = bytes >= 0 ? enqueue_exactly(call, bytes) : NULL;
    }
  }
  if (error != NULL) {
    PyErr_Clear();
    raise_error(error);
  }
  return !PyErr_Occurred();
}

// Getting the context raises an earlier call's fault. Arrays without values have none.
static bool run_if_real(Call* call) {
  PyObject* context = call->hooks != NULL
                          ? PyObject_CallFunctionObjArgs(call->binding->ready_context, call->device, NULL)
                          : ASK_ARRAYS(call, "start", NULL);
  if (context == NULL) return false;
  void* handle = NULL;
  SWIG_ConvertPtr(context, &handle, NULL, 0);  // Contexts live as long as the process.
  Py_DECREF(context);
  call->context = handle;
  return handle == NULL || (run_entry(call) && (call->arrays == NULL || succeeded(ASK_ARRAYS(call, "finish", NULL))));
}

// From Python: (arguments, outputs, open_size=None, dtype=0).
static PyObject* call_operation(PyObject* self, PyObject* const* values, Py_ssize_t count) {
  if (count < 2 || !PyDict_Check(values[0]) || !PyDict_Check(values[1]) || PyDict_Size(values[0]) == 0) {
    return PyErr_Format(PyExc_TypeError, "an operation takes a dict of arguments and one of outputs");
  }
  PyObject* open_sizes = count > 2 ? values[2] : Py_None;
  const int32_t dtype = count > 3 ? (int32_t)PyLong_AsLong(values[3]) : SERRATE_DTYPE_NONE;
  Binding* binding = PyCapsule_GetPointer(self, NULL);
  if (PyErr_Occurred()) return NULL;
  int64_t args[kMostArgsBytes / sizeof(int64_t)];
  memset(args, 0, binding->operation->args_bytes);
  args[0] = binding->operation->args_bytes;
  Call call = {binding, binding->operation, values[0], (char*)args};
  PyObject* results = set_arguments(&call) ? set_outputs(&call, values[1], open_sizes, dtype) : NULL;
  if (results != NULL && !run_if_real(&call)) Py_CLEAR(results);
  Py_XDECREF(call.arrays);
  Py_XDECREF(call.stream);
  Py_XDECREF(call.device);
  return results;
}

static bool index_fields(Binding* binding) {
  binding->fields = PyDict_New();
  const Field* fields = binding->operation->fields;
  for (long index = 0; !PyErr_Occurred() && fields[index].name != NULL; ++index) {
    PyObject* number = PyLong_FromLong(index);
    if (number != NULL) PyDict_SetItemString(binding->fields, fields[index].name, number);
    Py_XDECREF(number);
    if (strcmp(fields[index].name, "status") == 0) binding->status = &fields[index];
  }
  return !PyErr_Occurred();
}

static PyObject* bind_operation(const char* name, PyObject* make_arrays, PyObject* hooks_by_type,
                                PyObject* ready_context) {
  const Operation* operation = find_operation(name);
  if (operation == NULL) return PyErr_Format(PyExc_ValueError, "the library has no operation %s", name);
  Binding* binding = malloc(sizeof *binding);
  if (binding == NULL) return PyErr_NoMemory();
  *binding = (Binding){.method = {operation->name, (PyCFunction)(void (*)(void))call_operation, METH_FASTCALL, NULL},
                       .operation = operation,
                       .make_arrays = Py_NewRef(make_arrays),
                       .hooks_by_type = Py_NewRef(hooks_by_type),
                       .ready_context = Py_NewRef(ready_context)};
  PyObject* self = index_fields(binding) ? PyCapsule_New(binding, NULL, NULL) : NULL;
  PyObject* function = self != NULL ? PyCFunction_NewEx(&binding->method, self, NULL) : NULL;
  Py_XDECREF(self);
  return function;
}

#endif
