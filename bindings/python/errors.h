// Turns the library's errors into Python's.
#ifndef SERRATE_PYTHON_ERRORS_H
#define SERRATE_PYTHON_ERRORS_H

#include <Python.h>

#include "serrate/core.h"

// Raises `error`, and frees it.
static void raise_error(serrate_error* error) {
  PyObject* errors = PyImport_ImportModule("serrate._errors");
  if (errors != NULL) {
    const char* message = serrate_error_message(error);
    Py_XDECREF(PyObject_CallMethod(errors, "raise_error", "iy", serrate_error_code(error), message));
    Py_DECREF(errors);
  }
  serrate_error_destroy(error);
}

// Turns the exception that is set into the refusal of an argument. `value` is NULL unless the message should quote it.
static void refuse_argument(const char* operation, PyObject* name, PyObject* value) {
  PyObject *type, *cause, *traceback;
  PyErr_Fetch(&type, &cause, &traceback);
  PyErr_NormalizeException(&type, &cause, &traceback);
  if (traceback != NULL) PyException_SetTraceback(cause, traceback);
  PyObject* label = value != NULL ? PyUnicode_FromFormat("%s: %U=%R", operation, name, value)
                                  : PyUnicode_FromFormat("%s: %U", operation, name);
  PyObject* errors = label != NULL ? PyImport_ImportModule("serrate._errors") : NULL;
  if (errors != NULL) Py_XDECREF(PyObject_CallMethod(errors, "refuse", "OO", label, cause));
  PyObject* owned[] = {errors, label, type, cause, traceback};
  for (size_t index = 0; index < sizeof owned / sizeof(PyObject*); ++index) Py_XDECREF(owned[index]);
}

#endif
