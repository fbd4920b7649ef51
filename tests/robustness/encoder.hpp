// A BERT of one layer with random weights, as an ONNX file, and batches to run it on.
#pragma once

#include "serrate/model.h"
#include "support/harness.hpp"

// A call names only the fields that differ from their defaults.
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

namespace robustness {

using namespace harness;

inline constexpr int64_t kVocabulary = 50;
inline constexpr int64_t kHidden = 64;

using Model = std::shared_ptr<serrate_model>;

// Writes an ONNX file's contents.
class OnnxWriter {
 public:
  // Each size is a number or a name.
  std::string input(const std::string& name, int32_t dtype, const std::vector<std::string>& shape);
  std::string constant(const Array& value);
  // An attribute is a list if its name is "perm".
  std::string node(const std::string& type, const std::vector<std::string>& inputs, const std::string& attribute = "",
                   const Sizes& values = {});
  std::string finish(const std::vector<std::string>& outputs) const;

 private:
  std::string graph_;
  int values_ = 0;
};

Model make_model(const Backend& backend, const std::string& file, serrate_model_options options = {});

// Its inputs are the ids and the mask, and its output the states.
const std::string& encoder_file();
inline Model make_encoder(const Backend& backend, const serrate_model_options& options = {}) {
  return make_model(backend, encoder_file(), options);
}

// Masks have holes and padding on either side. Each sentence has a token.
struct Sentences {
  explicit Sentences(Random& random, const Sizes& shape = {});

  int64_t some_token(Random& random) const;

  Array ids, mask;
};

struct EncoderRun {
  EncoderRun(Backend on, Model of, const Sentences& sentences);

  serrate_error* enqueue() const;
  // Waits, and polls for a fault.
  Outcome complete() const;

  Backend backend;
  Model model;
  DeviceTensor ids, mask, states;
};

// The states of the real tokens are those of the encoder in float64, which is computed apart from the library.
Verdict has_right_states(const Array& states, const Sentences& sentences, double tolerance = 1e-4);
Verdict encodes(const Backend& backend, const Model& model, const Sentences& sentences, double tolerance = 1e-4);

}  // namespace robustness
