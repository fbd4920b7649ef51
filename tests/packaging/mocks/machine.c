/* Describes the machine that MOCK_MACHINE gives: "required driver capability capability ...". */
#include <serrate/serrate.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_GPUS = 3 };

static int read_machine(int* required, int* driver, int capabilities[MAX_GPUS]) {
  const char* machine = getenv("MOCK_MACHINE");
  return sscanf(machine, "%d %d %d %d %d", required, driver, &capabilities[0], &capabilities[1], &capabilities[2]) - 2;
}

serrate_error* serrate_cuda_describe(serrate_cuda_info* info) {
  int capabilities[MAX_GPUS];
  info->device_count = read_machine(&info->required_driver_version, &info->driver_version, capabilities);
  return NULL;
}

serrate_error* serrate_device_describe(int32_t device_type, int32_t device_index, serrate_device_info* info) {
  int required, driver, capabilities[MAX_GPUS];
  read_machine(&required, &driver, capabilities);
  info->device_type = device_type;
  info->device_index = device_index;
  info->processors = 8;
  info->memory_bytes = (int64_t)3 << 29;
  info->path = SERRATE_PATH_CPU;
  snprintf(info->name, sizeof info->name, "Mock %d", device_index);
  if (device_type == SERRATE_DEVICE_CPU) return NULL;
  info->compute_capability = capabilities[device_index];
  info->path = info->compute_capability == 90 ? SERRATE_PATH_HOPPER : SERRATE_PATH_PORTABLE;
  if (info->compute_capability < 80) info->path = SERRATE_PATH_NONE;
  return NULL;
}

/* Only a card without a path may be opened, and an error is its own message. */
serrate_error* serrate_context_create(const serrate_context_options* options, serrate_context** context) {
  static char message[] = "serrate_context_create: Mock has some compute capability; it is too old";
  serrate_device_info info;
  serrate_device_describe(options->device_type, options->device_index, &info);
  if (info.path != SERRATE_PATH_NONE) abort();
  *context = NULL;
  return (serrate_error*)message;
}

const char* serrate_error_message(const serrate_error* error) { return (const char*)error; }

void serrate_error_destroy(serrate_error* error) { (void)error; }
