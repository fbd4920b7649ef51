#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "client.h"

enum { kMostBuffers = 512, kMostOutputs = 8 };

static serrate_buffer* buffers[kMostBuffers];
static int buffer_count;
static struct {
  serrate_tensor tensor;
  const char* wanted;
} outputs[kMostOutputs];
static int output_count;

void* scratch(int64_t bytes) {
  EXPECT(buffer_count < kMostBuffers);
  MUST(serrate_buffer_create(context, bytes, &buffers[buffer_count]));
  return serrate_buffer_address(buffers[buffer_count++]);
}

void release_buffers(void) {
  while (buffer_count > 0) serrate_buffer_destroy(buffers[--buffer_count]);
}

static double next_value(const char* values, const char** position) {
  char* end;
  const double value = strtod(**position == '\0' ? values : *position, &end);
  *position = end;
  return value;
}

static int64_t count_of(const serrate_tensor* tensor) { return tensor->shape[0] * tensor->strides[0]; }

static int64_t bytes_of(const serrate_tensor* tensor) {
  return count_of(tensor) * (tensor->dtype == I8 ? 1 : tensor->dtype == I64 ? 8 : 4);
}

static void* data_of(const serrate_tensor* tensor) { return (void*)(intptr_t)tensor->address; }

serrate_tensor input(int32_t dtype, const char* shape, const char* values) {
  int64_t sizes[SERRATE_MAX_RANK];
  int32_t rank = 0;
  for (const char* position = shape; *position != '\0';) sizes[rank++] = (int64_t)next_value(shape, &position);
  serrate_tensor tensor = serrate_dense_tensor(NULL, dtype, rank, sizes);
  tensor.address = (int64_t)(intptr_t)scratch(bytes_of(&tensor));
  void* host = malloc((size_t)bytes_of(&tensor));
  const char* position = values;
  for (int64_t i = 0; i < count_of(&tensor); ++i) {
    const double value = next_value(values, &position);
    if (dtype == F32) ((float*)host)[i] = (float)value;
    if (dtype == I8) ((int8_t*)host)[i] = (int8_t)value;
    if (dtype == I32) ((int32_t*)host)[i] = (int32_t)value;
    if (dtype == I64) ((int64_t*)host)[i] = (int64_t)value;
  }
  MUST(serrate_copy_to_device(context, data_of(&tensor), host, bytes_of(&tensor), stream));
  free(host);
  return tensor;
}

serrate_tensor updated(int32_t dtype, const char* shape, const char* values, const char* wanted) {
  EXPECT(output_count < kMostOutputs);
  outputs[output_count].wanted = wanted;
  return outputs[output_count++].tensor = input(dtype, shape, values);
}

serrate_tensor output(int32_t dtype, const char* shape, const char* wanted) {
  return updated(dtype, shape, "-99", wanted);
}

static void compare(const serrate_tensor* tensor, const char* values, const char* file, int line) {
  void* host = malloc((size_t)bytes_of(tensor));
  MUST(serrate_copy_to_host(context, host, data_of(tensor), bytes_of(tensor), stream));
  const char* position = values;
  for (int64_t i = 0; i < count_of(tensor); ++i) {
    const double found = tensor->dtype == F32   ? (double)((float*)host)[i]
                         : tensor->dtype == I8  ? (double)((int8_t*)host)[i]
                         : tensor->dtype == I32 ? (double)((int32_t*)host)[i]
                                                : (double)((int64_t*)host)[i];
    char text[256];
    snprintf(text, sizeof text, "the values %s, but element %lld is %.7g", values, (long long)i, found);
    expect(fabs(found - next_value(values, &position)) < 1e-4, text, file, line);
  }
  free(host);
}

void verify(const char* file, int line) {
  expect(output_count > 0, "an output to verify", file, line);
  expect_code(serrate_stream_synchronize(context, stream), SERRATE_OK, file, line);
  expect_code(serrate_context_poll_error(context), SERRATE_OK, file, line);
  for (int i = 0; i < output_count; ++i) compare(&outputs[i].tensor, outputs[i].wanted, file, line);
  output_count = 0;
}
