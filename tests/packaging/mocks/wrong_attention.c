/* An attention that sets every byte of its output to MOCK_BYTE. */
#include <serrate/serrate.h>
#include <stdlib.h>

serrate_error* serrate_attention(serrate_context* context, const serrate_attention_args* args, void* workspace,
                                 int64_t workspace_bytes, void* stream) {
  (void)workspace;
  (void)workspace_bytes;
  const int64_t bytes = args->out.shape[0] * args->out.strides[0] * (args->out.dtype == SERRATE_DTYPE_FLOAT32 ? 4 : 2);
  return serrate_fill(context, (void*)(intptr_t)args->out.address, atoi(getenv("MOCK_BYTE")), bytes, stream);
}
