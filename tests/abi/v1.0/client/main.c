/* Runs on the back ends that SERRATE_TEST_BACKENDS lists, which must then exist, or else on all that this machine has.
 * The argument is the stored tuning file. Scratch files go in the working folder. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client.h"

serrate_context* context;
void* stream;

void expect(int holds, const char* what, const char* file, int line) {
  if (holds) return;
  fprintf(stderr, "%s:%d: expected %s\n", file, line, what);
  exit(1);
}

void expect_code(serrate_error* error, int32_t code, const char* file, int line) {
  char text[1024];
  snprintf(text, sizeof text, "code %d, but found \"%s\"", (int)code, serrate_error_message(error));
  expect(serrate_error_code(error) == code, text, file, line);
  serrate_error_destroy(error);
}

static const char* list_backends(void) {
  const char* listed = getenv("SERRATE_TEST_BACKENDS");
  if (listed != NULL && *listed != '\0') return listed;
  serrate_cuda_info cuda = {.struct_size = sizeof cuda};
  serrate_device_info card = {.struct_size = sizeof card};
  MUST(serrate_cuda_describe(&cuda));
  if (cuda.device_count > 0) MUST(serrate_device_describe(SERRATE_DEVICE_CUDA, 0, &card));
  return card.path == SERRATE_PATH_HOPPER ? "cpu,hopper,portable"
         : card.path == SERRATE_PATH_NONE ? "cpu"
                                          : "cpu,portable";
}

static void check_backend(const char* name, int32_t path, const char* tuning_file) {
  const int is_gpu = path != SERRATE_PATH_CPU;
  const serrate_context_options options = {.struct_size = sizeof options,
                                           .device_type = is_gpu ? SERRATE_DEVICE_CUDA : SERRATE_DEVICE_CPU,
                                           .threads = 1,
                                           .force_portable = path == SERRATE_PATH_PORTABLE};
  serrate_device_info device = {.struct_size = sizeof device};
  MUST(serrate_context_create(&options, &context));
  MUST(serrate_context_describe(context, &device));
  EXPECT(device.path == path && device.memory_bytes > 0);
  MUST(serrate_stream_create(context, &stream));
  check_operations();
  check_faults();
  check_memory();
  check_models();
  check_tuning(tuning_file, is_gpu);
  release_buffers();
  MUST(serrate_stream_destroy(context, stream));
  serrate_context_destroy(context);
  printf("passed on %s (%s)\n", name, device.name);
}

int main(int count, char** arguments) {
  static const char* const names[] = {
      [SERRATE_PATH_CPU] = "cpu", [SERRATE_PATH_PORTABLE] = "portable", [SERRATE_PATH_HOPPER] = "hopper"};
  EXPECT(count == 2);
  EXPECT(serrate_version() >= SERRATE_VERSION && serrate_version() / 10000 == SERRATE_VERSION_MAJOR);
  int checked = 0;
  for (int32_t path = SERRATE_PATH_CPU; path <= SERRATE_PATH_HOPPER; ++path) {
    if (strstr(list_backends(), names[path]) == NULL) continue;
    check_backend(names[path], path, arguments[1]);
    ++checked;
  }
  EXPECT(checked > 0);
  return 0;
}
