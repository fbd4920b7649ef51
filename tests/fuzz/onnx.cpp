// ONNX files: the reader, the importer, the passes, and the executor on the CPU.
#include <cstring>

#include "expect.hpp"
#include "model.hpp"
#include "wire_mutator.hpp"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace {

// The library ignores ModelProto.model_version, so it can carry the options.
constexpr uint32_t kModelVersion = 5;

std::string_view text_of(const uint8_t* data, size_t size) { return {reinterpret_cast<const char*>(data), size}; }

// 0 if it does not fit.
size_t store(const std::string& message, uint8_t* data, size_t max_size) {
  if (message.size() > max_size) return 0;
  std::memcpy(data, message.data(), message.size());
  return message.size();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  serrate_graph* graph = nullptr;
  const int32_t code = fuzz::code_of(serrate_graph_parse(data, static_cast<int64_t>(size), &graph));
  fuzz::expect(code != SERRATE_ERROR_OUT_OF_MEMORY, "a small file needs little memory to read");
  if (code == SERRATE_OK) fuzz::exercise_model(graph, fuzz::top_integer(text_of(data, size), kModelVersion));
  serrate_graph_destroy(graph);
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  const std::string_view message = text_of(data, size);
  const size_t stored = seed % 8 == 0 ? 0 : store(fuzz::mutate_message(message, message, seed), data, max_size);
  return stored != 0 ? stored : LLVMFuzzerMutate(data, size, max_size);
}

extern "C" size_t LLVMFuzzerCustomCrossOver(const uint8_t* data, size_t size, const uint8_t* donor, size_t donor_size,
                                            uint8_t* result, size_t max_size, unsigned seed) {
  return store(fuzz::mutate_message(text_of(data, size), text_of(donor, donor_size), seed), result, max_size);
}
