/* Tokenizers and text models, from a folder that is written here. */
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "additions.h"

#define FOLDER "client_text_model"

static const char kTokenizer[] =
    "{\"pre_tokenizer\": {\"type\": \"BertPreTokenizer\"}, \"post_processor\": {\"type\": \"BertProcessing\","
    "\"cls\": [\"[CLS]\", 1], \"sep\": [\"[SEP]\", 2]}, \"model\": {\"type\": \"WordPiece\", \"unk_token\": \"[UNK]\","
    "\"continuing_subword_prefix\": \"##\", \"max_input_chars_per_word\": 9,"
    "\"vocab\": {\"[UNK]\": 0, \"[CLS]\": 1, \"[SEP]\": 2, \"a\": 3, \"b\": 4}}}";

/* The texts "a b a" and "b". */
#define TEXTS                                                                            \
  .texts = serrate_dense_tensor("a b ab", SERRATE_DTYPE_UINT8, 1, (const int64_t[]){6}), \
  .text_offsets = serrate_dense_tensor((const int32_t[]){0, 5, 6}, I32, 1, (const int64_t[]){3})

static void write_text(const char* path, const char* text) {
  FILE* file = fopen(path, "w");
  EXPECT(file != NULL && fputs(text, file) >= 0 && fclose(file) == 0);
}

static const void* array_of(const serrate_tokens* tokens, int32_t array, int32_t dtype, int64_t rows) {
  serrate_tensor found;
  MUST(serrate_tokens_describe(tokens, array, &found));
  EXPECT(found.dtype == dtype && found.shape[0] == rows);
  return (const void*)(intptr_t)found.address;
}

void check_tokenizers(void) {
  const serrate_context_options options = {.struct_size = sizeof options, .device_type = SERRATE_DEVICE_CPU};
  const serrate_tokenizer_encode_args args = {.struct_size = sizeof args, TEXTS, .max_tokens = 4};
  static const int32_t kIds[] = {1, 3, 4, 2, 1, 4, 2};
  static const int64_t kOffsets[] = {0, 4, 7};
  serrate_context* cpu;
  serrate_tokenizer* tokenizers[2];
  MUST(serrate_context_create(&options, &cpu));
  MUST(serrate_tokenizer_parse(kTokenizer, sizeof kTokenizer - 1, &tokenizers[0]));
  write_text("client_tokenizer.json", kTokenizer);
  MUST(serrate_tokenizer_load("client_tokenizer.json", &tokenizers[1]));
  EXPECT(remove("client_tokenizer.json") == 0);
  for (int i = 0; i < 2; ++i) {
    serrate_tokens* tokens;
    MUST(serrate_tokenizer_encode(cpu, tokenizers[i], &args, &tokens));
    EXPECT(memcmp(array_of(tokens, SERRATE_TOKENS_IDS, I32, 7), kIds, sizeof kIds) == 0);
    EXPECT(memcmp(array_of(tokens, SERRATE_TOKENS_OFFSETS, I64, 3), kOffsets, sizeof kOffsets) == 0);
    serrate_tokens_destroy(tokens);
    serrate_tokenizer_destroy(tokenizers[i]);
  }
  serrate_context_destroy(cpu);
}

/* A BERT of width 2 whose layer changes nothing. "b" has the state (-1, 1), and every other token (1, -1). A weight has
 * `rows` x 2 values, or 2 if that is 0. Those that are not listed are zeros, as is every bias. */
static const struct {
  const char* name;
  int rows;
  float values[16];
} kModules[] = {
    {"embeddings.word_embeddings", 5, {1, 0, 1, 0, 1, 0, 1, 0, 0, 1}},
    {"embeddings.position_embeddings", 8, {0}},
    {"embeddings.token_type_embeddings", 2, {0}},
    {"embeddings.LayerNorm", 0, {1, 1}},
    {"encoder.layer.0.attention.self.query", 2, {0}},
    {"encoder.layer.0.attention.self.key", 2, {0}},
    {"encoder.layer.0.attention.self.value", 2, {0}},
    {"encoder.layer.0.attention.output.dense", 2, {0}},
    {"encoder.layer.0.attention.output.LayerNorm", 0, {1, 1}},
    {"encoder.layer.0.intermediate.dense", 2, {0}},
    {"encoder.layer.0.output.dense", 2, {0}},
    {"encoder.layer.0.output.LayerNorm", 0, {1, 1}},
    {"pooler.dense", 2, {1, 0, 0, 1}},
    {"classifier", 2, {2, 0, 0, 1}},
};

static void write_weights(void) {
  char header[4096];
  float data[128] = {0};
  int length = 0, count = 0;
  for (size_t i = 0; i < sizeof kModules / sizeof *kModules; ++i) {
    for (int is_bias = 0; is_bias < (strstr(kModules[i].name, "_embeddings") == NULL ? 2 : 1); ++is_bias) {
      const int rows = is_bias ? 0 : kModules[i].rows, size = rows == 0 ? 2 : 2 * rows;
      char shape[16] = "2";
      if (rows > 0) snprintf(shape, sizeof shape, "%d,2", rows);
      if (!is_bias) memcpy(data + count, kModules[i].values, sizeof *data * (size_t)size);
      length += snprintf(header + length, sizeof header - (size_t)length,
                         "%c\"%s.%s\":{\"dtype\":\"F32\",\"shape\":[%s],\"data_offsets\":[%d,%d]}", count ? ',' : '{',
                         kModules[i].name, is_bias ? "bias" : "weight", shape, 4 * count, 4 * (count + size));
      count += size;
    }
  }
  const int64_t header_bytes = length + 1;
  FILE* file = fopen(FOLDER "/model.safetensors", "wb");
  EXPECT(file != NULL && fwrite(&header_bytes, sizeof header_bytes, 1, file) == 1 && fprintf(file, "%s}", header) > 0);
  EXPECT(fwrite(data, sizeof *data * (size_t)count, 1, file) == 1 && fclose(file) == 0);
}

static serrate_text_model* load(const char* architecture) {
  char config[512];
  snprintf(config, sizeof config,
           "{\"model_type\": \"bert\", \"architectures\": [\"%s\"], \"vocab_size\": 5, \"hidden_size\": 2,"
           "\"intermediate_size\": 2, \"num_hidden_layers\": 1, \"num_attention_heads\": 1,"
           "\"max_position_embeddings\": 8, \"id2label\": {\"0\": \"no\", \"1\": \"yes\"}}",
           architecture);
  mkdir(FOLDER, 0700);
  write_text(FOLDER "/config.json", config);
  write_text(FOLDER "/tokenizer.json", kTokenizer);
  write_weights();
  const serrate_text_model_options options = {.struct_size = sizeof options, .dtype = F32};
  serrate_text_model* model;
  MUST(serrate_text_model_load(context, FOLDER, &options, &model));
  EXPECT(remove(FOLDER "/config.json") == 0 && remove(FOLDER "/tokenizer.json") == 0);
  EXPECT(remove(FOLDER "/model.safetensors") == 0 && remove(FOLDER) == 0);
  return model;
}

static int is_near(const float* pair, double first, double second) {
  return fabs(pair[0] - first) < 1e-4 && fabs(pair[1] - second) < 1e-4;
}

void check_text_models(void) {
  float out[4];
  const serrate_text_model_args texts = {.struct_size = sizeof texts, TEXTS};
  serrate_text_model_args args = texts;
  args.out = serrate_dense_tensor(out, F32, 2, (const int64_t[]){2, 2});
  serrate_text_model_info info = {.struct_size = sizeof info};
  serrate_tokens* tokens;

  serrate_text_model* model = load("BertModel");
  MUST(serrate_text_model_describe(model, &info));
  EXPECT(info.dimensions == 2 && info.labels == 0 && info.max_tokens == 8 && info.dtype == F32);
  MUST(serrate_text_model_embed(model, &args, NULL));
  EXPECT(is_near(out, 0.6, -0.6) && is_near(out + 2, 1 / 3.0, -1 / 3.0));
  MUST(serrate_text_model_trim(model));
  MUST(serrate_text_model_embed_tokens(model, &texts, NULL, &tokens));
  const float* states = array_of(tokens, SERRATE_TOKENS_VECTORS, F32, 8);
  EXPECT(is_near(states + 2, 1, -1) && is_near(states + 4, -1, 1));
  serrate_tokens_destroy(tokens);
  serrate_text_model_destroy(model);

  model = load("BertForSequenceClassification");
  EXPECT(strcmp(serrate_text_model_label(model, 1), "yes") == 0);
  MUST(serrate_text_model_score(model, &args, NULL));
  EXPECT(is_near(out, 2 * tanh(1), -tanh(1)) && is_near(out + 2, 2 * tanh(1), -tanh(1)));
  serrate_text_model_destroy(model);
}
