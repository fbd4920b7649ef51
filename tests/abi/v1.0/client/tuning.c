#include <stdio.h>
#include <string.h>

#include "client.h"

enum { kMostBytes = 8192 };

static void read_text(const char* path, char* text) {
  FILE* file = fopen(path, "rb");
  EXPECT(file != NULL);
  const size_t size = fread(text, 1, kMostBytes, file);
  EXPECT(fclose(file) == 0 && size < kMostBytes);
  text[size] = '\0';
}

static void check_file_opens_whole(const char* stored_file) {
  const char* path = "client_tuning.txt";
  char stored[kMostBytes], saved[kMostBytes];
  remove(path);
  MUST(serrate_tuning_load(context, stored_file));
  MUST(serrate_tuning_save(context, path));
  read_text(stored_file, stored);
  read_text(path, saved);
  int entries = 0;
  for (const char* line = strtok(stored, "\n"); line != NULL; line = strtok(NULL, "\n")) {
    if (strncmp(line, "device=", 7) != 0) continue;
    expect(strstr(saved, line) != NULL, line, __FILE__, __LINE__);
    ++entries;
  }
  EXPECT(entries == 12);
}

void check_tuning(const char* stored_file, int is_gpu) {
  check_file_opens_whole(stored_file);
  /* The file has an entry for each of these, which applies on its card and version of cuBLASLt. */
  for (int n = 64; n <= 384; n += 64) {
    char weight_shape[16], out_shape[16];
    snprintf(weight_shape, sizeof weight_shape, "128 %d", n);
    snprintf(out_shape, sizeof out_shape, "64 %d", n);
    serrate_tensor weight = input(I8, weight_shape, "1 -1 2 5");
    weight.strides[0] = 1;
    weight.strides[1] = 128;
    RUN(matmul_int8, .a = input(I8, "64 128", "1 2 3 4"), .b = weight, .out = output(I32, out_shape, "800"));
  }

  const serrate_tune_args args = {
      .struct_size = sizeof args, .m = 8, .k = 64, .n = 64, .dtype = I8, .budget_seconds = 0.02};
  serrate_tune_result result = {.struct_size = sizeof result};
  EXPECT_CODE(serrate_tune(context, &args, &result), is_gpu ? SERRATE_OK : SERRATE_ERROR_UNSUPPORTED);
  EXPECT(!is_gpu ||
         (result.candidates > 0 && result.tuned_microseconds > 0 && strstr(result.choice, "kernel=") != NULL));
}
