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

#endif
