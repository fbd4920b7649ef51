// A text, and then a model's files: "\n==", a name, a newline and the content, for each. The model embeds the text.
#include <algorithm>
#include <cstring>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <random>
#include <string>
#include <vector>

#include "expect.hpp"
#include "serrate/text_model.h"

using fuzz::code_of;
using fuzz::expect;
using fuzz::succeeds;

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

// The library waits 20 ms before it reads a file that was just written, in case the writer has not finished.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] int nanosleep(const timespec*, timespec*) { return 0; }

namespace {

constexpr std::string_view kNextFile = "\n==";
// No other name is written.
constexpr std::string_view kNames[] = {"config.json",
                                       "model.safetensors",
                                       "model.safetensors.index.json",
                                       "model-1.safetensors",
                                       "model-2.safetensors",
                                       "tokenizer.json",
                                       "tokenizer_config.json",
                                       "vocab.txt",
                                       "modules.json",
                                       "sentence_bert_config.json",
                                       "config_sentence_transformers.json",
                                       "1_Pooling/config.json",
                                       "2_Dense/config.json",
                                       "2_Dense/model.safetensors"};
constexpr std::string_view kValues[] = {
    "0",      "1",    "2",    "3",     "4",    "8",  "-1", "257",  "65536",  "2147483647",  "18446744073709551615",
    "1e-300", "1e29", "true", "false", "null", "[]", "{}", "\"\"", "\"..\"", "\"\\u0000\"", "\"BF16\""};

class Folder {
 public:
  Folder() {
    expect(mkdtemp(path_.data()) != nullptr, "a temporary folder can be made");
    for (const char* stage : {"/1_Pooling", "/2_Dense"}) std::filesystem::create_directory(path_ + stage);
  }
  ~Folder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const char* holding(std::string_view files) const {
    for (const std::string_view name : kNames) std::filesystem::remove(path_of(name));
    while (!files.empty()) {
      files.remove_prefix(kNextFile.size());
      const std::string_view file = files.substr(0, files.find(kNextFile)), name = file.substr(0, file.find('\n'));
      if (name != file && std::ranges::count(kNames, name) != 0) write(name, file.substr(name.size() + 1));
      files.remove_prefix(file.size());
    }
    return path_.c_str();
  }

 private:
  std::string path_of(std::string_view name) const { return path_ + "/" + std::string(name); }

  // A header that ends in a zero byte gets its length, so that most changes to it reach its parser.
  void write(std::string_view name, std::string_view content) const {
    std::ofstream file(path_of(name), std::ios::binary);
    const uint64_t length = content.find('\0');
    if (name.ends_with(".safetensors") && content.starts_with('{') && length != std::string_view::npos) {
      file.write(reinterpret_cast<const char*>(&length), sizeof length) << content.substr(0, length);
      content.remove_prefix(length + 1);
    }
    file << content;
  }

  std::string path_ = std::filesystem::temp_directory_path() / "serrate-fuzz-XXXXXX";
};

// The text, and an empty one.
void exercise(const serrate_text_model* model, std::string_view text) {
  serrate_text_model_info info{};
  info.struct_size = sizeof info;
  expect(succeeds(serrate_text_model_describe(model, &info)), "a model can be described");
  const int64_t bytes = std::ssize(text), bounds[] = {0, bytes, bytes}, entries = 3, count = 2;
  int64_t tokens[] = {0, 0};
  serrate_text_model_args args{};
  args.struct_size = sizeof args;
  args.texts = serrate_dense_tensor(text.data(), SERRATE_DTYPE_UINT8, 1, &bytes);
  args.text_offsets = serrate_dense_tensor(bounds, SERRATE_DTYPE_INT64, 1, &entries);
  args.token_counts = serrate_dense_tensor(tokens, SERRATE_DTYPE_INT64, 1, &count);
  serrate_tokens* vectors = nullptr;
  code_of(serrate_text_model_embed_tokens(model, &args, nullptr, &vectors));
  serrate_tokens_destroy(vectors);
  const auto write_rows = [&](auto entry, int64_t width) {
    std::vector<float> rows(count * width);
    const int64_t shape[] = {count, width};
    args.out = serrate_dense_tensor(rows.data(), SERRATE_DTYPE_FLOAT32, 2, shape);
    if (succeeds(entry(model, &args, nullptr))) expect(std::ranges::max(tokens) <= info.max_tokens, "the limit holds");
  };
  write_rows(serrate_text_model_embed, info.dimensions);
  args.pairs = args.texts;
  args.pair_offsets = args.text_offsets;
  write_rows(serrate_text_model_score, info.labels);
  for (int64_t label = -1; label <= info.labels; ++label) fuzz::expect_utf8(serrate_text_model_label(model, label));
  code_of(serrate_text_model_trim(model));
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const Folder folder;
  const std::string_view input(reinterpret_cast<const char*>(data), size),
      text = input.substr(0, input.find(kNextFile));
  serrate_text_model* model = nullptr;
  const int32_t code =
      code_of(serrate_text_model_load(fuzz::cpu_context(), folder.holding(input.substr(text.size())), nullptr, &model));
  expect(code != SERRATE_ERROR_OUT_OF_MEMORY, "a small folder needs little memory to read");
  if (code == SERRATE_OK) exercise(model, text);
  serrate_text_model_destroy(model);
  return 0;
}

// Few changes of bytes leave JSON valid, so half of the time a whole value is replaced. Each file is as likely as any.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  std::minstd_rand random(seed);
  std::string input(reinterpret_cast<const char*>(data), size);
  const auto any_place_of = [&](std::string_view mark, size_t first, size_t end) {
    size_t chosen = std::string::npos, seen = 0;
    for (size_t at = input.find(mark, first); at < end; at = input.find(mark, at + 1)) {
      if (random() % ++seen == 0) chosen = at + mark.size();
    }
    return chosen;
  };
  const size_t file = any_place_of(kNextFile, 0, size);
  size_t value = any_place_of("\":", file, input.find(kNextFile, file));
  if (seed % 2 == 0 || value >= size) return LLVMFuzzerMutate(data, size, max_size);
  if (input[value] == '[') ++value;
  input.replace(value, input.find_first_of(",]}", value) - value, kValues[random() % std::size(kValues)]);
  return input.copy(reinterpret_cast<char*>(data), max_size);
}
