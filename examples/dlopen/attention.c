/* Attention from a program that does not link serrate, but opens it at run time. The header gives only types.
 *
 *   cc -std=c99 attention.c -I PREFIX/include -ldl -lm -o attention
 *   ./attention [PREFIX/lib/libserrate.so.1] */
#include <dlfcn.h>
#include <math.h>
#include <serrate/serrate.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TOKENS = 8, HEADS = 2, DIM = 4, WIDTH = HEADS * DIM };

static struct {
  int32_t (*version)(void);
  const char* (*error_message)(const serrate_error*);
  void (*error_destroy)(serrate_error*);
  serrate_error* (*context_create)(const serrate_context_options*, serrate_context**);
  serrate_error* (*context_describe)(serrate_context*, serrate_device_info*);
  serrate_error* (*context_poll_error)(serrate_context*);
  void (*context_destroy)(serrate_context*);
  serrate_error* (*buffer_create)(serrate_context*, int64_t, serrate_buffer**);
  void* (*buffer_address)(const serrate_buffer*);
  void (*buffer_destroy)(serrate_buffer*);
  serrate_error* (*copy_to_device)(serrate_context*, void*, const void*, int64_t, void*);
  serrate_error* (*copy_to_host)(serrate_context*, void*, const void*, int64_t, void*);
  serrate_error* (*attention_workspace_size)(serrate_context*, const serrate_attention_args*, int64_t*);
  serrate_error* (*attention)(serrate_context*, const serrate_attention_args*, void*, int64_t, void*);
} api;

/* Every tensor of the call, so that one buffer and one copy serve them all. */
typedef struct {
  float q[TOKENS * WIDTH], k[TOKENS * WIDTH], v[TOKENS * WIDTH], out[TOKENS * WIDTH];
  int32_t offsets[4];
} Batch;

static void fail(const char* message) {
  fprintf(stderr, "%s\n", message);
  exit(EXIT_FAILURE);
}

static void check(serrate_error* error) {
  if (error == NULL) return;
  fprintf(stderr, "%s\n", api.error_message(error));
  api.error_destroy(error);
  exit(EXIT_FAILURE);
}

/* ISO C has no cast from void* to a function pointer, so the bytes are copied. */
static void find(void* library, const char* name, void* function_pointer) {
  void* symbol = dlsym(library, name);
  if (symbol == NULL) fail(dlerror());
  memcpy(function_pointer, &symbol, sizeof symbol);
}

static void* open_library(const char* path) {
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (library == NULL) fail(dlerror());
#define FIND(entry) find(library, "serrate_" #entry, &api.entry)
  FIND(version);
  if (api.version() / 10000 != SERRATE_VERSION_MAJOR) fail("the library has another major version than the header");
  FIND(error_message);
  FIND(error_destroy);
  FIND(context_create);
  FIND(context_describe);
  FIND(context_poll_error);
  FIND(context_destroy);
  FIND(buffer_create);
  FIND(buffer_address);
  FIND(buffer_destroy);
  FIND(copy_to_device);
  FIND(copy_to_host);
  FIND(attention_workspace_size);
  FIND(attention);
#undef FIND
  return library;
}

static void attend(serrate_context* context, Batch* batch) {
  serrate_buffer* buffer;
  check(api.buffer_create(context, sizeof *batch, &buffer));
  char* base = api.buffer_address(buffer);
  check(api.copy_to_device(context, base, batch, sizeof *batch, NULL));

  const int64_t shape[] = {TOKENS, HEADS, DIM};
  const serrate_attention_args args = {
      .struct_size = sizeof args,
      .q = serrate_dense_tensor(base + offsetof(Batch, q), SERRATE_DTYPE_FLOAT32, 3, shape),
      .k = serrate_dense_tensor(base + offsetof(Batch, k), SERRATE_DTYPE_FLOAT32, 3, shape),
      .v = serrate_dense_tensor(base + offsetof(Batch, v), SERRATE_DTYPE_FLOAT32, 3, shape),
      .out = serrate_dense_tensor(base + offsetof(Batch, out), SERRATE_DTYPE_FLOAT32, 3, shape),
      .q_offsets = serrate_dense_tensor(base + offsetof(Batch, offsets), SERRATE_DTYPE_INT32, 1, (int64_t[]){4}),
      .causal = 1};
  int64_t bytes;
  serrate_buffer* workspace;
  check(api.attention_workspace_size(context, &args, &bytes));
  check(api.buffer_create(context, bytes, &workspace));
  check(api.attention(context, &args, api.buffer_address(workspace), bytes, NULL));
  check(api.copy_to_host(context, batch->out, base + offsetof(Batch, out), sizeof batch->out, NULL));
  check(api.context_poll_error(context));
  api.buffer_destroy(workspace);
  api.buffer_destroy(buffer);
}

int main(int argc, char** argv) {
  void* library = open_library(argc > 1 ? argv[1] : "libserrate.so.1");
  Batch batch = {.offsets = {0, 3, 3, 8}};
  for (int i = 0; i < TOKENS * WIDTH; ++i) {
    batch.q[i] = (float)sin(i);
    batch.k[i] = (float)cos(2 * i);
    batch.v[i] = (float)sin(3 * i + 1);
  }

  serrate_context* context;
  serrate_device_info device = {.struct_size = sizeof device};
  check(api.context_create(NULL, &context));
  check(api.context_describe(context, &device));
  attend(context, &batch);
  api.context_destroy(context);
  dlclose(library);

  printf("device: %s", device.name);
  for (int i = 0; i < TOKENS * WIDTH; ++i) {
    if (i % WIDTH == 0) printf("\ntoken %d:", i / WIDTH);
    printf(" %.5f", batch.out[i]);
  }
  printf("\n");
  return 0;
}
