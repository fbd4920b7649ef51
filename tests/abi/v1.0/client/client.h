/* A program written for release 1.0, which calls every entry and checks numbers that were worked out by hand. It never
 * follows a change of the library: if it fails, the library has broken its promise.
 *
 * Shapes and values are numbers in a string. Values repeat until they fill their tensor. */
#ifndef CLIENT_H
#define CLIENT_H

#include <serrate/serrate.h>
#include <stddef.h>

enum { F32 = SERRATE_DTYPE_FLOAT32, I8 = SERRATE_DTYPE_INT8, I32 = SERRATE_DTYPE_INT32, I64 = SERRATE_DTYPE_INT64 };

extern serrate_context* context;
extern void* stream;

/* Each of these ends the program on a failure. */
void expect(int holds, const char* what, const char* file, int line);
void expect_code(serrate_error* error, int32_t code, const char* file, int line);
#define EXPECT(condition) expect(condition, #condition, __FILE__, __LINE__)
#define EXPECT_CODE(call, code) expect_code(call, code, __FILE__, __LINE__)
#define MUST(call) EXPECT_CODE(call, SERRATE_OK)

/* Memory and tensors on the context's device, which last until release_buffers(). */
void* scratch(int64_t bytes);
serrate_tensor input(int32_t dtype, const char* shape, const char* values);
/* The next VERIFY() compares these with `wanted`. */
serrate_tensor output(int32_t dtype, const char* shape, const char* wanted);
serrate_tensor updated(int32_t dtype, const char* shape, const char* values, const char* wanted);
void verify(const char* file, int line);
#define VERIFY() verify(__FILE__, __LINE__)
void release_buffers(void);

/* Runs serrate_NAME on a serrate_STRUCT_args with these fields, and verifies its outputs. */
#define RUN_WITH(name, STRUCT, ...)                                                 \
  do {                                                                              \
    const serrate_##STRUCT##_args args = {.struct_size = sizeof args, __VA_ARGS__}; \
    int64_t bytes = -1;                                                             \
    MUST(serrate_##name##_workspace_size(context, &args, &bytes));                  \
    MUST(serrate_##name(context, &args, scratch(bytes), bytes, stream));            \
    VERIFY();                                                                       \
  } while (0)
#define RUN(name, ...) RUN_WITH(name, name, __VA_ARGS__)

void check_operations(void);
void check_faults(void);
void check_memory(void);
void check_models(void);
void check_tuning(const char* stored_file, int is_gpu);

#endif
