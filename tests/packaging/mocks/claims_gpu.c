/* Says that every context is a GPU with 16 MB, so that a caller's float16 code runs on any machine. */
#include <serrate/serrate.h>
#include <stddef.h>

serrate_error* serrate_context_describe(serrate_context* context, serrate_device_info* info) {
  (void)context;
  *info = (serrate_device_info){.device_type = SERRATE_DEVICE_CUDA, .memory_bytes = 16000000, .name = "Mock"};
  return NULL;
}
