// Moves tensor descriptions between Python and serrate_tensor.
//
// Python's form is a view: the tuple (address, dtype, device, shape, strides, ...), where device is a CUDA device's
// number or -1 for the CPU. Every function needs the GIL, and sets a Python exception when it fails.
#ifndef SERRATE_PYTHON_TENSORS_H
#define SERRATE_PYTHON_TENSORS_H

#include <Python.h>
#include <stdbool.h>
#include <stdlib.h>

#include "dlpack.h"
#include "serrate/core.h"

static const DlType kDlTypes[] = {
    [SERRATE_DTYPE_FLOAT32] = {kDlFloat, 32, 1},   [SERRATE_DTYPE_FLOAT16] = {kDlFloat, 16, 1},
    [SERRATE_DTYPE_BFLOAT16] = {kDlBfloat, 16, 1}, [SERRATE_DTYPE_FLOAT64] = {kDlFloat, 64, 1},
    [SERRATE_DTYPE_INT32] = {kDlInt, 32, 1},       [SERRATE_DTYPE_INT64] = {kDlInt, 64, 1},
    [SERRATE_DTYPE_BOOL] = {kDlBool, 8, 1},        [SERRATE_DTYPE_INT8] = {kDlInt, 8, 1},
    [SERRATE_DTYPE_UINT8] = {kDlUInt, 8, 1},       [SERRATE_DTYPE_FLOAT8_E4M3] = {kDlFloat8E4m3fn, 8, 1},
};

static int32_t dtype_of(DlType type) {
  for (int32_t dtype = 1; dtype < (int32_t)(sizeof kDlTypes / sizeof *kDlTypes); ++dtype) {
    if (kDlTypes[dtype].code == type.code && kDlTypes[dtype].bits == type.bits) return dtype;
  }
  return SERRATE_DTYPE_NONE;
}

static bool set_rank(serrate_tensor* tensor, Py_ssize_t rank) {
  tensor->rank = (int32_t)rank;
  if (rank >= 0 && rank <= SERRATE_MAX_RANK) return true;
  if (!PyErr_Occurred()) PyErr_Format(PyExc_ValueError, "it has %zd axes; the limit is %d", rank, SERRATE_MAX_RANK);
  return false;
}

static void set_device(serrate_tensor* tensor, int32_t device) {
  tensor->device_type = device < 0 ? SERRATE_DEVICE_CPU : SERRATE_DEVICE_CUDA;
  tensor->device_index = device < 0 ? 0 : device;
}

static int device_of(const serrate_tensor* tensor) {
  return tensor->device_type == SERRATE_DEVICE_CUDA ? tensor->device_index : -1;
}

static bool read_dlpack(const DlTensor* source, serrate_tensor* tensor) {
  const bool is_cuda = source->device_type == kDlCuda || source->device_type == kDlCudaManaged;
  if (!is_cuda && source->device_type != kDlCpu && source->device_type != kDlCudaHost) {
    PyErr_Format(PyExc_ValueError, "it is on DLPack device type %d, neither the CPU nor CUDA", source->device_type);
    return false;
  }
  if (source->type.lanes != 1) {
    PyErr_Format(PyExc_ValueError, "its elements are vectors of %d lanes", source->type.lanes);
    return false;
  }
  tensor->dtype = dtype_of(source->type);
  if (tensor->dtype == SERRATE_DTYPE_NONE) {
    PyErr_Format(PyExc_ValueError, "serrate has no %d-bit type of DLPack code %d", source->type.bits,
                 source->type.code);
    return false;
  }
  if (!set_rank(tensor, source->rank)) return false;
  set_device(tensor, is_cuda ? source->device_index : -1);
  tensor->address = (int64_t)((uintptr_t)source->data + source->byte_offset);
  uint64_t dense_stride = 1;
  for (int32_t axis = source->rank; axis-- > 0;) {
    tensor->shape[axis] = source->shape[axis];
    tensor->strides[axis] = source->strides != NULL ? source->strides[axis] : (int64_t)dense_stride;
    dense_stride *= (uint64_t)source->shape[axis];
  }
  return true;
}

static bool read_integer(PyObject* tuple, Py_ssize_t index, int64_t* value) {
  PyObject* item = PyTuple_GetItem(tuple, index);
  *value = item != NULL ? PyLong_AsLongLong(item) : -1;
  return *value != -1 || !PyErr_Occurred();
}

static bool read_view(PyObject* view, serrate_tensor* tensor) {
  int64_t dtype = 0;
  int64_t device = 0;
  PyObject* strides = PyTuple_GetItem(view, 4);
  if (strides == NULL || !read_integer(view, 0, &tensor->address) || !read_integer(view, 1, &dtype) ||
      !read_integer(view, 2, &device)) {
    return false;
  }
  tensor->dtype = (int32_t)dtype;
  set_device(tensor, (int32_t)device);
  PyObject* shape = PyTuple_GetItem(view, 3);
  bool read = set_rank(tensor, PyTuple_Size(shape));
  for (int32_t axis = 0; read && axis < tensor->rank; ++axis) {
    read = read_integer(shape, axis, &tensor->shape[axis]) && read_integer(strides, axis, &tensor->strides[axis]);
  }
  return read;
}

static PyObject* interned(PyObject** name, const char* text) {
  if (*name == NULL) *name = PyUnicode_InternFromString(text);
  return *name;
}

// The table through which an object describes itself with no Python call, or NULL. It sets no exception.
static const DlExchangeApi* exchange_api(PyObject* type) {
  static PyObject* name = NULL;
  static PyObject* known_type = NULL;  // The first that has a table. It is kept alive, and the table is static.
  static const DlExchangeApi* known_api = NULL;
  if (type == known_type) return known_api;
  PyObject* capsule = PyObject_GetAttr(type, interned(&name, "__dlpack_c_exchange_api__"));
  const DlExchangeApi* api = capsule != NULL ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
  Py_XDECREF(capsule);
  if (api == NULL) PyErr_Clear();
  while (api != NULL && api->version.major != kDlMajorVersion) api = api->previous;
  if (api == NULL || api->describe == NULL) return NULL;
  if (known_type == NULL) {
    known_type = Py_NewRef(type);
    known_api = api;
  }
  return api;
}

// Reads a view, or an object whose type has the exchange table.
static bool read_tensor(PyObject* object, serrate_tensor* tensor) {
  *tensor = (serrate_tensor){0};
  const DlExchangeApi* api = PyTuple_Check(object) ? NULL : exchange_api((PyObject*)Py_TYPE(object));
  if (api == NULL) return read_view(object, tensor);
  DlTensor source;
  return api->describe(object, &source) == 0 && read_dlpack(&source, tensor);
}

static PyObject* integers_of(const int64_t* values, int32_t count) {
  PyObject* tuple = PyTuple_New(count);
  for (int32_t index = 0; tuple != NULL && index < count; ++index) {
    PyObject* value = PyLong_FromLongLong(values[index]);
    if (value == NULL || PyTuple_SetItem(tuple, index, value) != 0) Py_CLEAR(tuple);
  }
  return tuple;
}

static PyObject* view_of(const serrate_tensor* tensor) {
  return Py_BuildValue("LiiNN", (long long)tensor->address, tensor->dtype, device_of(tensor),
                       integers_of(tensor->shape, tensor->rank), integers_of(tensor->strides, tensor->rank));
}

static PyObject* has_exchange_api(PyObject* type) { return PyBool_FromLong(exchange_api(type) != NULL); }

// Returns (view, writable). The capsule is not consumed: its memory lives as long as it does.
static PyObject* read_capsule(PyObject* capsule) {
  const DlTensor* source = NULL;
  uint64_t flags = 0;
  if (PyCapsule_IsValid(capsule, "dltensor_versioned")) {
    const DlVersionedTensor* managed = PyCapsule_GetPointer(capsule, "dltensor_versioned");
    if (managed->version.major != kDlMajorVersion) {
      return PyErr_Format(PyExc_ValueError, "it has DLPack version %u; serrate reads 1.x", managed->version.major);
    }
    source = &managed->tensor;
    flags = managed->flags;
  } else if (PyCapsule_IsValid(capsule, "dltensor")) {
    source = PyCapsule_GetPointer(capsule, "dltensor");
  } else {
    return PyErr_Format(PyExc_ValueError, "its __dlpack__ returned %R, which is no unused DLPack capsule", capsule);
  }
  serrate_tensor tensor = {0};
  if (!read_dlpack(source, &tensor)) return NULL;
  return Py_BuildValue("NN", view_of(&tensor), PyBool_FromLong((flags & (kDlReadOnly | kDlCopied)) == 0));
}

// What a capsule made here points into. One of the two headers is handed out.
typedef struct Export {
  DlLegacyTensor legacy;
  DlVersionedTensor versioned;
  serrate_tensor tensor;
  PyObject* owner;
} Export;

// A consumer may call this on any thread, without the GIL.
static void release_export(Export* exported) {
  if (Py_IsInitialized()) {
    const PyGILState_STATE state = PyGILState_Ensure();
    Py_DECREF(exported->owner);
    PyGILState_Release(state);
  }
  free(exported);
}

static void delete_legacy(DlLegacyTensor* managed) { release_export(managed->manager); }

static void delete_versioned(DlVersionedTensor* managed) { release_export(managed->manager); }

static void delete_unused_capsule(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, "dltensor")) delete_legacy(PyCapsule_GetPointer(capsule, "dltensor"));
  if (PyCapsule_IsValid(capsule, "dltensor_versioned")) {
    delete_versioned(PyCapsule_GetPointer(capsule, "dltensor_versioned"));
  }
}

// A DLPack capsule of a view. It keeps `owner` alive.
static PyObject* make_capsule(const serrate_tensor* tensor, PyObject* owner, int32_t versioned, int32_t is_copy) {
  Export* exported = malloc(sizeof *exported);
  if (exported == NULL) return PyErr_NoMemory();
  const DlTensor described = {.data = (void*)(intptr_t)tensor->address,  // NOLINT(performance-no-int-to-ptr)
                              .device_type = tensor->device_type == SERRATE_DEVICE_CUDA ? kDlCuda : kDlCpu,
                              .device_index = tensor->device_index,
                              .rank = tensor->rank,
                              .type = kDlTypes[tensor->dtype],
                              .shape = exported->tensor.shape,
                              .strides = exported->tensor.strides};
  *exported =
      (Export){{described, exported, delete_legacy},
               {{kDlMajorVersion, kDlMinorVersion}, exported, delete_versioned, is_copy ? kDlCopied : 0, described},
               *tensor,
               Py_NewRef(owner)};
  PyObject* capsule = versioned ? PyCapsule_New(&exported->versioned, "dltensor_versioned", delete_unused_capsule)
                                : PyCapsule_New(&exported->legacy, "dltensor", delete_unused_capsule);
  if (capsule == NULL) release_export(exported);
  return capsule;
}

#endif
