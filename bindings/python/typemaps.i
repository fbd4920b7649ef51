// Python's rules for the types of the C ABI. They name no operation.
//
//   serrate_error*      raised as a serrate.Error
//   serrate_tensor      a view, as tensors.h describes
//   void*               an address as an int; None is NULL
//   T** and int64_t*    results, returned instead of passed
//   a cancel flag       a bool: whether SIGINT cancels the call
//   a versioned struct  struct_size is set here

%{
#include <string.h>

#include "call.h"
#include "errors.h"
#include "interrupts.h"
#include "tensors.h"

// One result is returned as it is, and several as a tuple. Steals both references.
static PyObject* add_result(PyObject* results, PyObject* value) {
  if (results == NULL || results == Py_None || value == NULL) {
    Py_XDECREF(results);
    return value;
  }
  if (!PyTuple_Check(results)) return Py_BuildValue("NN", results, value);
  PyObject* last = Py_BuildValue("(N)", value);
  PyObject* all = last != NULL ? PySequence_Concat(results, last) : NULL;
  Py_XDECREF(last);
  Py_DECREF(results);
  return all;
}

// Of bytes, or of an array with no gaps. NumPy's own way to it takes microseconds.
static PyObject* address_of(PyObject* buffer) {
  Py_buffer view;
  if (PyObject_GetBuffer(buffer, &view, PyBUF_SIMPLE) != 0) return NULL;
  PyObject* address = PyLong_FromVoidPtr(view.buf);
  PyBuffer_Release(&view);
  return address;
}

// Getting the GIL back from a busy thread takes milliseconds, so the entries that return at once keep it.
#define RETURNS_AT_ONCE(name) (strncmp(name, "serrate_", 8) != 0 || strstr(name, "_poll_") != NULL)
%}

%exception {
  PyThreadState* released = RETURNS_AT_ONCE("$symname") ? NULL : PyEval_SaveThread();
  $action
  if (released != NULL) PyEval_RestoreThread(released);
}

%typemap(in) const int32_t* cancel "$1 = $input == Py_True ? &interrupted : NULL;"
%define %cancellable(entry, flag)
%exception entry {
  const int watches = flag != NULL && watch_interrupts();
  PyThreadState* released = PyEval_SaveThread();
  $action
  PyEval_RestoreThread(released);
  if (watches) unwatch_interrupts();
}
%enddef
%cancellable(serrate_model_run_cancellable, arg6)
%cancellable(serrate_model_run_packed, arg7)
%cancellable(serrate_text_model_embed, arg3)
%cancellable(serrate_text_model_embed_tokens, arg3)
%cancellable(serrate_text_model_score, arg3)

%typemap(out) serrate_error* {
  if ($1 != NULL) {
    raise_error($1);
    SWIG_fail;
  }
  $result = Py_NewRef(Py_None);
}

// Unlike SWIG's own, these take NumPy's scalars too.
%typemap(in) int32_t, int64_t {
  const long long wide = PyLong_AsLongLong($input);
  if (wide == -1 && PyErr_Occurred()) SWIG_fail;
  $1 = ($1_ltype)wide;
  if ($1 != wide) SWIG_exception_fail(SWIG_OverflowError, "it does not fit in 32 bits");
}
%typemap(in) double {
  $1 = PyFloat_AsDouble($input);
  if ($1 == -1 && PyErr_Occurred()) SWIG_fail;
}
%typemap(out) int32_t, int64_t "$result = PyLong_FromLongLong($1);"

%typemap(in) void* {
  $1 = $input == Py_None ? NULL : PyLong_AsVoidPtr($input);
  if ($1 == NULL && PyErr_Occurred()) SWIG_fail;
}
%typemap(out) void* "$result = PyLong_FromVoidPtr($1);"

%ignore serrate_tensor;
%typemap(in) serrate_tensor* (serrate_tensor tensor) {
  if (!read_tensor($input, &tensor)) SWIG_fail;
  $1 = &tensor;
}
%typemap(out) serrate_tensor* "$result = view_of($1);"

%typemap(in, numinputs=0) serrate_tensor* description (serrate_tensor tensor = {0}) "$1 = &tensor;"
%typemap(argout) serrate_tensor* description "$result = add_result($result, view_of($1));"

// An array of tensors and its count are one list.
%typemap(in) (const serrate_tensor* inputs, int64_t input_count), (const serrate_tensor* outputs, int64_t output_count) {
  if (($2 = PyList_Size($input)) < 0) SWIG_fail;
  if (($1 = calloc($2 + 1, sizeof *$1)) == NULL) SWIG_exception_fail(SWIG_MemoryError, "no room for the tensors");
  for (int64_t i = 0; i < $2; ++i) {
    if (!read_tensor(PyList_GetItem($input, i), &$1[i])) SWIG_fail;
  }
}
%typemap(freearg) (const serrate_tensor* inputs, int64_t input_count), (const serrate_tensor* outputs, int64_t output_count)
  "free($1);"

// The caller passes how many descriptions it wants, and gets a list.
%typemap(in) (serrate_tensor* descriptions, int64_t description_count) {
  if (($2 = PyLong_AsSize_t($input)) < 0) SWIG_fail;
  if (($1 = calloc($2 + 1, sizeof *$1)) == NULL) SWIG_exception_fail(SWIG_MemoryError, "no room for the tensors");
}
%typemap(argout) (serrate_tensor* descriptions, int64_t description_count) {
  PyObject* views = PyList_New($2);
  for (int64_t i = 0; views != NULL && i < $2; ++i) {
    PyObject* view = view_of(&$1[i]);
    if (view == NULL || PyList_SetItem(views, i, view) != 0) Py_CLEAR(views);
  }
  $result = add_result($result, views);
}
%typemap(freearg) (serrate_tensor* descriptions, int64_t description_count) "free($1);"

%typemap(in, numinputs=0) int64_t* (int64_t value = 0) "$1 = &value;"
%typemap(argout) int64_t* "$result = add_result($result, PyLong_FromLongLong(*$1));"
%typemap(in, numinputs=0) SWIGTYPE** ($*1_ltype made = NULL) "$1 = &made;"
%typemap(argout) SWIGTYPE** "$result = add_result($result, SWIG_NewPointerObj(*$1, $*1_descriptor, 0));"
%typemap(argout) void** "$result = add_result($result, PyLong_FromVoidPtr(*$1));"

%typemap(check) SWIGTYPE* args, SWIGTYPE* options, SWIGTYPE* info, SWIGTYPE* statistics, SWIGTYPE* result
  "if ($1 != NULL) $1->struct_size = sizeof *$1;"

PyObject* has_exchange_api(PyObject* type);
PyObject* bind_operation(const char* name, PyObject* make_arrays, PyObject* hooks_by_type, PyObject* ready_context);
PyObject* read_capsule(PyObject* capsule);
PyObject* make_capsule(const serrate_tensor* tensor, PyObject* owner, int32_t versioned, int32_t is_copy);
PyObject* view_of(const serrate_tensor* tensor);
PyObject* address_of(PyObject* buffer);
