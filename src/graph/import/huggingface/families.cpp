// Each family names its modules and reads its settings. The defaults are those of its class in transformers.
#include <algorithm>
#include <cmath>

#include "core/require.hpp"
#include "graph/import/huggingface/architecture.hpp"
#include "graph/import/huggingface/config.hpp"
#include "graph/operators/attention.hpp"

namespace serrate::graph::huggingface {
namespace {

constexpr int64_t kMostLayers = 1024;

struct SizeKeys {
  std::string_view width{}, inner_width{}, layers{}, heads{}, positions{};
};

// `older` are the family's own names for the sizes.
void read_sizes(Config& c, Architecture& a, const SizeKeys& older = {}, int64_t usual_head_size = 0) {
  a.vocabulary = c.size("vocab_size");
  a.width = c.size("hidden_size", older.width);
  a.inner_width = c.size("intermediate_size", older.inner_width, 4 * a.width);
  a.positions = c.get("max_position_embeddings", older.positions).count_or(0);
  a.layers = c.size("num_hidden_layers", older.layers);
  a.heads = c.size("num_attention_heads", older.heads);
  a.kv_heads = c.size("num_key_value_heads", {}, a.heads);
  a.head_size =
      c.size("head_dim", {}, usual_head_size != 0 ? usual_head_size : std::max<int64_t>(a.width / a.heads, 1));
  if (a.layers > kMostLayers)
    c.get("num_hidden_layers", older.layers).refuse(fmt::format("may be at most {}", kMostLayers));
  if (a.heads % a.kv_heads != 0) c.get("num_key_value_heads").reject("must divide the count of heads");
  require_supported(a.head_size <= kMaxFusedHeadSize, "the model's heads have {} channels; the limit is {}",
                    a.head_size, kMaxFusedHeadSize);
}

// layer_types says which layers have a window, or else `usual` does.
void read_windows(Config& c, Architecture& a, const std::function<bool(int64_t)>& usual) {
  const Setting types = c.get("layer_types");
  for (int64_t layer = 0; layer < a.layers; ++layer) {
    const std::string type = types ? types.item(layer).text() : usual(layer) ? "sliding_attention" : "full_attention";
    if (type != "sliding_attention" && type != "full_attention") types.item(layer).refuse_unknown();
    a.has_window.push_back(type == "sliding_attention");
  }
}

// For a family with a rotary embedding for each kind of layer. `scaling` is the older form, which holds no theta.
std::vector<float> read_rotary_of(Config& c, const Architecture& a, std::string_view kind, double theta,
                                  bool is_scaled) {
  const Setting all = c.get("rope_parameters"), own = all ? all[kind] : all, scaling = c.get("rope_scaling");
  if (all) all.allow_only({"full_attention", "sliding_attention"});
  if (own && scaling) scaling.refuse("is given beside rope_parameters");
  return rotary_frequencies(is_scaled && scaling ? scaling : own, theta, a.head_size);
}

void set_biases(Architecture& a, bool attention, bool feed_forward, bool norm) {
  a.has_qkv_bias = a.has_out_bias = attention;
  a.has_feed_forward_bias = feed_forward;
  a.has_norm_bias = norm;
}

void bert(Config& c, Architecture& a) {
  a.modules = {.prefix = "bert.",
               .words = "embeddings.word_embeddings",
               .positions = "embeddings.position_embeddings",
               .types = "embeddings.token_type_embeddings",
               .embedding_norm = "embeddings.LayerNorm",
               .layers = "encoder.layer",
               .query = "attention.self.query",
               .key = "attention.self.key",
               .value = "attention.self.value",
               .attention_out = "attention.output.dense",
               .attention_norm = "attention.output.LayerNorm",
               .feed_forward_norm = "output.LayerNorm",
               .up = "intermediate.dense",
               .down = "output.dense"};
  a.head.dense = "pooler.dense";
  read_sizes(c, a);
  a.positions = c.size("max_position_embeddings", {}, 512);
  a.types = c.size("type_vocab_size", {}, 2);
  a.epsilon = c.positive("layer_norm_eps", 1e-12);
  a.activation = c.activation("hidden_act", "gelu");
}

void roberta(Config& c, Architecture& a) {
  bert(c, a);
  a.modules.prefix = "roberta.";
  a.head = {.dense = "classifier.dense", .out = "classifier.out_proj"};
  a.uncounted_id = c.get("pad_token_id").count_or(1);
}

void mpnet(Config& c, Architecture& a) {
  roberta(c, a);
  Modules& m = a.modules;
  m.prefix = "mpnet.";
  m.types = {};
  m.relative_bias = "encoder.relative_attention_bias";
  m.query = "attention.attn.q";
  m.key = "attention.attn.k";
  m.value = "attention.attn.v";
  m.attention_out = "attention.attn.o";
  m.attention_norm = "attention.LayerNorm";
  a.uncounted_id = 1;
}

void distilbert(Config& c, Architecture& a) {
  a.modules = {.prefix = "distilbert.",
               .words = "embeddings.word_embeddings",
               .positions = "embeddings.position_embeddings",
               .embedding_norm = "embeddings.LayerNorm",
               .layers = "transformer.layer",
               .query = "attention.q_lin",
               .key = "attention.k_lin",
               .value = "attention.v_lin",
               .attention_out = "attention.out_lin",
               .attention_norm = "sa_layer_norm",
               .feed_forward_norm = "output_layer_norm",
               .up = "ffn.lin1",
               .down = "ffn.lin2"};
  a.head = {.dense = "pre_classifier", .activation = SERRATE_ACTIVATION_RELU};
  read_sizes(c, a, {"dim", "hidden_dim", "n_layers", "n_heads"});
  a.positions = c.size("max_position_embeddings", {}, 512);
  a.activation = c.activation("activation", "gelu");
}

void modernbert(Config& c, Architecture& a) {
  a.modules = {.prefix = "model.",
               .words = "embeddings.tok_embeddings",
               .embedding_norm = "embeddings.norm",
               .final_norm = "final_norm",
               .layers = "layers",
               .query_key_value = "attn.Wqkv",
               .attention_out = "attn.Wo",
               .attention_norm = "attn_norm",
               .feed_forward_norm = "mlp_norm",
               .gate_and_up = "mlp.Wi",
               .down = "mlp.Wo"};
  const std::string pooling = c.get("classifier_pooling").text_or("cls");
  if (pooling != "cls" && pooling != "mean") c.get("classifier_pooling").refuse_unknown();
  a.head = {.dense = "head.dense",
            .norm = "head.norm",
            .pooling = pooling == "cls" ? Head::Pooling::kFirst : Head::Pooling::kMean,
            .activation = c.activation("classifier_activation", "gelu"),
            .has_dense_bias = c.flag("classifier_bias", false)};
  read_sizes(c, a);
  a.norms_first = a.skips_first_norm = true;
  a.epsilon = c.positive("norm_eps", 1e-5);
  a.activation = c.activation("hidden_activation", "gelu");
  set_biases(a, c.flag("attention_bias", false), c.flag("mlp_bias", false), c.flag("norm_bias", false));
  a.span = c.size("local_attention", {}, 128) / 2 + 1;
  read_windows(c, a,
               [period = c.size("global_attn_every_n_layers", {}, 3)](int64_t layer) { return layer % period != 0; });
  a.frequencies = read_rotary_of(c, a, "full_attention", c.positive("global_rope_theta", 160000), true);
  a.window_frequencies = read_rotary_of(c, a, "sliding_attention", c.positive("local_rope_theta", 10000), true);
}

void nomic_bert(Config& c, Architecture& a) {
  a.modules = {.prefix = "nomic_bert.",
               .words = "embeddings.word_embeddings",
               .types = "embeddings.token_type_embeddings",
               .embedding_norm = "emb_ln",
               .layers = "encoder.layers",
               .query_key_value = "attn.Wqkv",
               .attention_out = "attn.out_proj",
               .attention_norm = "norm1",
               .feed_forward_norm = "norm2",
               .gate = "mlp.fc12",
               .up = "mlp.fc11",
               .down = "mlp.fc2"};
  a.head.dense = "pooler.dense";
  read_sizes(c, a, {"n_embd", "n_inner", "n_layer", "n_head", "n_positions"});
  a.types = c.size("type_vocab_size", {}, 2);
  a.epsilon = c.positive("layer_norm_eps", c.positive("layer_norm_epsilon", 1e-12));
  a.activation = c.activation("hidden_act", "silu");
  set_biases(a, false, false, true);
  a.frequencies = rotary_frequencies(c.get("rope_scaling", "rope_parameters"),
                                     c.positive("rope_theta", c.positive("rotary_emb_base", 1000)), a.head_size);
}

void decoder(Config& c, Architecture& a, int64_t usual_head_size) {
  a.modules = {.prefix = "model.",
               .words = "embed_tokens",
               .final_norm = "norm",
               .layers = "layers",
               .query = "self_attn.q_proj",
               .key = "self_attn.k_proj",
               .value = "self_attn.v_proj",
               .attention_out = "self_attn.o_proj",
               .attention_norm = "input_layernorm",
               .feed_forward_norm = "post_attention_layernorm",
               .gate = "mlp.gate_proj",
               .up = "mlp.up_proj",
               .down = "mlp.down_proj"};
  a.head = {.out = "score", .token_out = "score", .pooling = Head::Pooling::kLast, .has_out_bias = false};
  read_sizes(c, a, {}, usual_head_size);
  a.norm = SERRATE_NORM_RMS;
  a.epsilon = c.positive("rms_norm_eps", 1e-6);
  a.norms_first = a.may_pass_float16 = true;
  a.is_causal = c.flag("is_causal", true);
  set_biases(a, c.flag("attention_bias", false), c.flag("mlp_bias", false), false);
}

void llama_with_heads_of(Config& c, Architecture& a, int64_t usual_head_size) {
  decoder(c, a, usual_head_size);
  a.activation = c.activation("hidden_act", "silu");
  a.frequencies = a.window_frequencies =
      rotary_frequencies(c.get("rope_scaling", "rope_parameters"), c.positive("rope_theta", 10000), a.head_size);
}

void llama(Config& c, Architecture& a) { llama_with_heads_of(c, a, 0); }

// Without causality, transformers counts the window on each side of the query.
void read_span(Config& c, Architecture& a) { a.span = c.size("sliding_window", {}, 4096) + (a.is_causal ? 0 : 1); }

void mistral(Config& c, Architecture& a) {
  llama(c, a);
  read_span(c, a);
  a.has_window.assign(a.layers, !c.is_null("sliding_window"));
}

void read_qwen_windows(Config& c, Architecture& a) {
  const bool slides = c.flag("use_sliding_window", false) && !c.is_null("sliding_window");
  if (slides) read_span(c, a);
  read_windows(
      c, a, [&, first = c.get("max_window_layers").count_or(28)](int64_t layer) { return slides && layer >= first; });
}

void qwen2(Config& c, Architecture& a) {
  llama(c, a);
  read_qwen_windows(c, a);
  a.has_qkv_bias = true;
  a.has_out_bias = false;
}

void qwen3(Config& c, Architecture& a) {
  llama_with_heads_of(c, a, 128);
  read_qwen_windows(c, a);
  a.modules.query_norm = "self_attn.q_norm";
  a.modules.key_norm = "self_attn.k_norm";
}

void gemma3(Config& c, Architecture& a) {
  decoder(c, a, 256);
  Modules& m = a.modules;
  m.query_norm = "self_attn.q_norm";
  m.key_norm = "self_attn.k_norm";
  m.attention_out_norm = "post_attention_layernorm";
  m.feed_forward_norm = "pre_feedforward_layernorm";
  m.feed_forward_out_norm = "post_feedforward_layernorm";
  a.adds_one_to_scales = true;
  a.embedding_scale = std::sqrt(a.width);
  a.score_scale = 1 / std::sqrt(c.positive("query_pre_attn_scalar", 256));
  a.activation = c.activation("hidden_activation", "gelu_pytorch_tanh");
  read_span(c, a);
  if (c.flag("use_bidirectional_attention", false)) {
    a.is_causal = false;
    a.span = c.size("sliding_window", {}, 4096) / 2 + 1;
  }
  read_windows(c, a,
               [period = c.size("sliding_window_pattern", {}, 6)](int64_t layer) { return (layer + 1) % period != 0; });
  a.frequencies = read_rotary_of(c, a, "full_attention", c.positive("rope_theta", 1e6), true);
  a.window_frequencies = read_rotary_of(c, a, "sliding_attention", c.positive("rope_local_base_freq", 1e4), false);
}

void bloom(Config& c, Architecture& a) {
  a.modules = {.prefix = "transformer.",
               .words = "word_embeddings",
               .embedding_norm = "word_embeddings_layernorm",
               .final_norm = "ln_f",
               .layers = "h",
               .query_key_value = "self_attention.query_key_value",
               .attention_out = "self_attention.dense",
               .attention_norm = "input_layernorm",
               .feed_forward_norm = "post_attention_layernorm",
               .up = "mlp.dense_h_to_4h",
               .down = "mlp.dense_4h_to_h"};
  a.head = {.out = "score", .pooling = Head::Pooling::kLast, .has_out_bias = false};
  read_sizes(c, a, {"n_embed", "n_inner", "n_layer", "n_head", "seq_length"});
  a.norms_first = a.is_causal = a.has_alibi = a.interleaves_heads = true;
  a.epsilon = c.positive("layer_norm_epsilon", 1e-5);
  a.activation = SERRATE_ACTIVATION_GELU_TANH;
}

struct Family {
  std::string_view model_type;
  void (*read)(Config&, Architecture&);
  std::string_view harmless{};  // As Config::refuse_unread() takes them.
};

constexpr std::string_view kQwenHarmless = "sliding_window use_mrope=false";

constexpr Family kFamilies[] = {
    {"bert", bert, "embedding_size emb_size cell structure pre_trained"},
    {"bloom", bloom,
     "apply_residual_connection_post_layernorm=false slow_but_exact=false *_fusion attention_softmax_in_fp32 "
     "offset_alibi skip_bias_add*"},
    {"camembert", roberta},
    {"distilbert", distilbert, "sinusoidal_pos_embds hidden_act"},
    {"gemma3_text", gemma3, "final_logit_softcapping hidden_act"},
    {"llama", llama, "is_llama_config rope_interleaved=false"},
    {"mistral", mistral},
    {"modernbert", modernbert,
     "position_embedding_type layer_norm_eps decoder_bias deterministic_flash_attn reference_compile sparse_pred* "
     "repad_logits_with_grad is_causal=false causal_mask=false"},
    {"mpnet", mpnet, "relative_attention_num_buckets=32"},
    // Its first release had code of its own, with more options than were ever used.
    {"nomic_bert", nomic_bert,
     "auto_map activation_function=\"swiglu\" causal=false prenorm=false parallel_block*=false use_rms_norm=false "
     "qkv_proj_bias=false mlp_fc?_bias=false rotary_emb_fraction=1.0 rotary_emb_interleaved=false "
     "scale_attn_weights=true scale_attn_by_inverse_layer_idx=false reorder_and_upcast_attn max_trained_positions "
     "pad_vocab_size_multiple dense_seq_output fused_* use_xentropy summary_*"},
    {"qwen2", qwen2, kQwenHarmless},
    {"qwen3", qwen3, kQwenHarmless},
    {"roberta", roberta},
    {"xlm-roberta", roberta},
};

const Family* find_family(const Setting& config) {
  const auto found = std::ranges::find(kFamilies, config["model_type"].text_or(""), &Family::model_type);
  return found == std::end(kFamilies) ? nullptr : found;
}

}  // namespace

bool has_family(const Setting& config) {
  const Family* family = find_family(config);
  return family != nullptr && (!config["auto_map"] || family->harmless.starts_with("auto_map"));
}

Architecture read_architecture(const Setting& config) {
  const Family* family = find_family(config);
  if (family == nullptr) {
    const Setting type = config["model_type"];
    type.refuse(fmt::format(
        "is '{:.80}', a family that runs only from an ONNX file; export it to onnx/model.onnx in its folder",
        type.text()));
  }
  Config reader(config);
  Architecture architecture;
  family->read(reader, architecture);
  reader.refuse_unread(family->harmless);
  return architecture;
}

}  // namespace serrate::graph::huggingface
