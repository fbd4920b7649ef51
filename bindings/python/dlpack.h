// The structs of the DLPack 1.x specification that the module reads and writes.
#ifndef SERRATE_PYTHON_DLPACK_H
#define SERRATE_PYTHON_DLPACK_H

#include <stdint.h>

enum { kDlMajorVersion = 1, kDlMinorVersion = 1 };  // 1.1 brought the 8-bit floats.
enum { kDlReadOnly = 1, kDlCopied = 2 };
enum { kDlCpu = 1, kDlCuda = 2, kDlCudaHost = 3, kDlCudaManaged = 13 };
enum { kDlInt = 0, kDlUInt = 1, kDlFloat = 2, kDlBfloat = 4, kDlBool = 6, kDlFloat8E4m3fn = 10 };

typedef struct DlVersion {
  uint32_t major;
  uint32_t minor;
} DlVersion;

typedef struct DlType {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;
} DlType;

typedef struct DlTensor {
  void* data;
  int32_t device_type;
  int32_t device_index;
  int32_t rank;
  DlType type;
  int64_t* shape;
  int64_t* strides;  // NULL means row-major, before version 1.2.
  uint64_t byte_offset;
} DlTensor;

// In a capsule named "dltensor".
typedef struct DlLegacyTensor {
  DlTensor tensor;
  void* manager;
  void (*deleter)(struct DlLegacyTensor*);
} DlLegacyTensor;

// In a capsule named "dltensor_versioned".
typedef struct DlVersionedTensor {
  DlVersion version;
  void* manager;
  void (*deleter)(struct DlVersionedTensor*);
  uint64_t flags;
  DlTensor tensor;
} DlVersionedTensor;

// In the capsule that is a tensor type's __dlpack_c_exchange_api__.
typedef struct DlExchangeApi {
  DlVersion version;
  const struct DlExchangeApi* previous;
  void* unused_entries[3];
  int (*describe)(void* object, DlTensor* tensor);  // May be NULL.
} DlExchangeApi;

#endif
