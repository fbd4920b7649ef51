// A transformer, as the recipe needs it. A family makes one from its config.json.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/settings.hpp"
#include "serrate/linear.h"
#include "serrate/norm.h"

namespace serrate::graph::huggingface {

// The modules that hold the weights, as transformers names them. An empty one is absent.
struct Modules {
  using Name = std::string_view;

  Name prefix{};  // Before the others, in a model that has a head.
  Name words{}, positions{}, types{}, embedding_norm{}, relative_bias{}, final_norm{};
  Name layers{};  // Then come a layer's number, and one of the following.
  Name query{}, key{}, value{}, query_key_value{}, query_norm{}, key_norm{}, attention_out{};
  Name attention_norm{}, feed_forward_norm{};
  Name attention_out_norm{}, feed_forward_out_norm{};  // Of a branch's result, before it joins the residual.
  Name gate{}, up{}, gate_and_up{}, down{};
};

struct Head {
  enum class Pooling { kFirst, kMean, kLast };
  static constexpr int32_t kTanh = -1;

  std::string_view dense{}, norm{}, out = "classifier", token_out = "classifier";
  Pooling pooling = Pooling::kFirst;
  int32_t activation = kTanh;  // After `dense`: that, or a SERRATE_ACTIVATION_ value.
  bool has_dense_bias = true, has_out_bias = true;
};

struct Architecture {
  Modules modules;
  Head head;
  int64_t vocabulary = 0, positions = 0, types = 0;
  int64_t width = 0, inner_width = 0, layers = 0, heads = 0, kv_heads = 0, head_size = 0;

  // Positions start after this id, and do not count its tokens.
  std::optional<int32_t> uncounted_id;
  double embedding_scale = 1;
  bool has_alibi = false;
  std::vector<float> frequencies, window_frequencies;  // Of the rotary embedding, in the two kinds of layer.

  bool is_causal = false;
  std::vector<bool> has_window;    // For each layer, or empty.
  int64_t span = 0;                // Of a window, as in serrate_attention_args.
  double score_scale = 0;          // 0 is the usual one.
  bool interleaves_heads = false;  // query_key_value gives [heads, 3, head_size].

  int32_t norm = SERRATE_NORM_LAYER;
  double epsilon = 1e-12;
  bool norms_first = false, skips_first_norm = false, adds_one_to_scales = false;
  int32_t activation = SERRATE_ACTIVATION_GELU;
  bool has_norm_bias = true, has_qkv_bias = true, has_out_bias = true, has_feed_forward_bias = true;

  bool may_pass_float16 = false;  // Its activations are known to grow beyond that type's range.
};

// Whether the recipe is for the model of this config.json. One that brings its own code is of no family.
bool has_family(const Setting& config);
// Refuses a family, or a setting, by its name.
Architecture read_architecture(const Setting& config);

}  // namespace serrate::graph::huggingface
