/* Prints "launched NAME" for each kernel that ran. CUDA_INJECTION64_PATH makes the driver load it into any program. */
#include <cupti.h>
#include <stdio.h>
#include <stdlib.h>

static void CUPTIAPI lend_buffer(uint8_t** buffer, size_t* bytes, size_t* most_records) {
  *bytes = (size_t)1 << 22;
  *buffer = malloc(*bytes);
  *most_records = 0;
}

static void CUPTIAPI print_buffer(CUcontext context, uint32_t stream, uint8_t* buffer, size_t bytes, size_t used) {
  (void)context, (void)stream, (void)bytes;
  CUpti_Activity* record = NULL;
  while (cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS) {
    if (record->kind != CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) continue;
    printf("\nlaunched %s\n", ((CUpti_ActivityKernel10*)record)->name);
  }
  free(buffer);
}

static void flush(void) { cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED); }

int InitializeInjection(void) {
  CUptiResult status = cuptiActivityRegisterCallbacks(lend_buffer, print_buffer);
  if (status == CUPTI_SUCCESS) status = cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
  if (status != CUPTI_SUCCESS) fprintf(stderr, "launch_log: CUPTI failed to start, with status %d\n", (int)status);
  return atexit(flush) == 0;
}
