#include "text/text_model.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/require.hpp"
#include "core/text.hpp"
#include "graph/executor/weights.hpp"
#include "graph/import/huggingface/import.hpp"
#include "graph/ir/builder.hpp"
#include "graph/ir/copy.hpp"
#include "graph/passes/passes.hpp"
#include "runtime/transfers.hpp"
#include "text/packed_texts.hpp"
#include "text/stages.hpp"

namespace serrate::text {
namespace {

using graph::huggingface::PackedNetwork;

constexpr int64_t kMostTokens = 1 << 20, kMostBatchTokens = 1 << 24;
// For a folder that gives no limit anywhere.
constexpr int64_t kUsualTokens = 8192;

int64_t choose_max_tokens(const Folder& folder, const PackedNetwork& network, int64_t asked) {
  const int64_t most = network.has_position_table ? std::min(network.trained_tokens, kMostTokens) : kMostTokens;
  if (most <= 0)
    fail(SERRATE_ERROR_FILE, "{}/config.json: max_position_embeddings leaves room for no token", folder.network);
  require(asked >= 0 && asked <= most, "max_tokens is {}; this model takes at most {}", asked, most);
  if (asked != 0) return asked;
  const auto [lower, higher] = std::minmax(folder.tokenizer_tokens, network.trained_tokens);
  return std::min(folder.max_tokens > 0 ? folder.max_tokens
                  : lower > 0           ? lower
                  : higher > 0          ? higher
                                        : kUsualTokens,
                  most);
}

// On a GPU, enough to fill it at any width. On the CPU, few enough for the caches.
int64_t usual_batch_tokens(const Context& context, int64_t width) {
  if (!context.is_cuda()) return std::max(2048, 256 * context.processors());
  return width <= 512 ? 32768 : width <= 2048 ? 16384 : 8192;
}

DType usual_dtype(const Context& context, const PackedNetwork& network) {
  if (!context.is_cuda()) return DType::kFloat32;
  return network.may_pass_float16 ? DType::kBFloat16 : DType::kFloat16;
}

}  // namespace

TextModel::TextModel(std::shared_ptr<const Context> context, const std::string& folder,
                     const serrate_text_model_options& options)
    : context_(std::move(context)), folder_(folder) {
  require(options.batch_tokens >= 0 && options.batch_tokens <= kMostBatchTokens,
          "batch_tokens is {}; it may be at most {}", options.batch_tokens, kMostBatchTokens);
  serrate_model_options settings{};
  settings.dtype = options.dtype;
  settings.int8_linears = options.int8_linears;
  settings.fp8_linears = options.fp8_linears;
  graph::check_options(settings);
  PackedNetwork packed = graph::huggingface::import_packed(folder_.network);
  tokenizer_ = folder_.load_tokenizer();
  labels_ = std::move(packed.labels);
  info_.max_tokens = choose_max_tokens(folder_, packed, options.max_tokens);
  info_.dtype = options.dtype != 0 ? options.dtype : static_cast<int32_t>(usual_dtype(*context_, packed));
  // The recipe's graph is float32 already, and naming that type would widen a 16-bit table of words.
  settings.dtype = info_.dtype == SERRATE_DTYPE_FLOAT32 && !packed.pads_inside ? 0 : info_.dtype;
  if (folder_.pooling.empty()) folder_.pooling = {packed.is_language_model ? Pooling::kLast : Pooling::kMean};

  graph::WeightLoader loader(context_);
  const auto prepare = [&](Network& network, const char* name, graph::Value* value) {
    const graph::Output output{name, graph::Builder(packed.graph, name, name).cast(value, DType::kFloat32)};
    graph::Graph own = copy_of(packed.graph, {&output, 1});
    graph::pick_rows_early(own);
    network.model = std::make_unique<graph::Model>(context_, std::move(own), settings, loader);
    network.pads_inside = packed.pads_inside;
    network.uncounted_id = packed.uncounted_id;
    network.takes_types = folder_.gives_types;
    return network.width = value->size(1).constant();
  };
  for (const graph::Output& output : packed.graph.outputs()) {
    if (output.name == "logits") {
      info_.labels = prepare(scores_, "logits", output.value);
      scores_.padding_id = packed.padding_id;
    } else {
      info_.token_dimensions = prepare(token_vectors_, "token_embeddings", output.value);
      token_vectors_.gives_tokens = true;
      info_.dimensions = prepare(vectors_, "sentence_embedding", add_stages(packed.graph, output.value, folder_));
      if (folder_.dimensions > 0) info_.dimensions = std::min(info_.dimensions, folder_.dimensions);
    }
  }
  packed.graph = {};  // So that the loader holds the last share of each weight.
  loader.finish();
  scheduler_ = std::make_unique<Scheduler>(context_, options.batch_tokens != 0
                                                         ? options.batch_tokens
                                                         : usual_batch_tokens(*context_, info_.token_dimensions));
}

// One call: its texts are tokenized a chunk at a time, and cut into batches.
class TextModel::Request {
 public:
  Request(const TextModel& model, const Network& network, const serrate_text_model_args& args, const int32_t* cancel)
      : model_(model),
        args_(args),
        given_(args),
        counts_(args.token_counts, "token_counts"),
        prompt_(choose_prompt()),
        call_(*model.scheduler_, cancel),
        batch_{&network} {
    require(args.first_index >= 0 && args.first_index <= INT64_MAX / 2, "first_index is {}; it must be 0 or more",
            args.first_index);
    require(args.dimensions == 0 || &network == &model.vectors_, "dimensions is {}; only embed takes it",
            args.dimensions);
    if (counts_)
      require_on_host(counts_)
          .require_dtype({DType::kInt64})
          .require_shape({count()}, "[count]")
          .require_contiguous_rows();
    wanted.width = network.width;
  }

  int64_t count() const { return std::ssize(given_.texts); }

  // The prompt's tokens, and any special ones before them.
  int64_t count_prompt_tokens() const {
    if (prompt_.empty()) return 0;
    return std::ssize(model_.tokenizer_->encode(host_side(model_.context_), {{&prompt_, 1}, {}}).ids) -
           (model_.tokenizer_->closes_texts() ? 1 : 0);
  }

  Tokens tokenize(int64_t first, int64_t end) const {
    const int64_t limit = model_.info_.max_tokens;
    TextBatch chunk{std::span(given_.texts).subspan(first, end - first),
                    {},
                    limit + (args_.refuse_long_texts != 0 ? 1 : 0),
                    args_.first_index + first};
    if (!given_.pairs.empty()) chunk.pairs = std::span(given_.pairs).subspan(first, end - first);
    std::vector<std::string> prompted;
    if (!prompt_.empty()) {
      for (const std::string_view text : chunk.texts) prompted.emplace_back(prompt_).append(text);
    }
    const std::vector<std::string_view> views(prompted.begin(), prompted.end());
    if (!prompt_.empty()) chunk.texts = views;
    Tokens tokens = model_.tokenizer_->encode(host_side(model_.context_), chunk);
    for (int64_t i = 0; i < end - first; ++i) {
      const int64_t length = tokens.offsets[i + 1] - tokens.offsets[i];
      require(length <= limit, "texts[{}] has more than the model's {} tokens, and truncation is off",
              chunk.first_index + i, limit);
      if (counts_) static_cast<int64_t*>(counts_.data())[first + i] = length;
    }
    return tokens;
  }

  // `result_of` gives the place for the result of each of the chunk's texts.
  void add(const std::shared_ptr<const Tokens>& tokens, const auto& result_of) {
    const auto length_of = [&](size_t i) { return tokens->offsets[i + 1] - tokens->offsets[i]; };
    std::vector<size_t> order(tokens->offsets.size() - 1);
    std::iota(order.begin(), order.end(), 0);
    if (batch_.network->pads_inside) std::ranges::stable_sort(order, {}, length_of);
    for (const size_t i : order) {
      const int64_t length = length_of(i);
      if (length <= wanted.unpooled) {
        if (!batch_.network->gives_tokens) std::fill_n(result_of(i), wanted.width, 0);
        continue;
      }
      if (!batch_.has_room(1, length, length, model_.scheduler_->batch_tokens()))
        call_.start(std::exchange(batch_, {batch_.network}));
      if (batch_.kept.empty() || batch_.kept.back() != tokens) batch_.kept.push_back(tokens);
      batch_.add({std::span(tokens->ids).subspan(tokens->offsets[i], length),
                  std::span(tokens->type_ids).subspan(tokens->offsets[i], length), &wanted, result_of(i)});
    }
  }

  void finish() { call_.finish(std::move(batch_)); }

  void write_rows() {
    const Tensor out(args_.out, "out");
    require_on_host(out.require_present()).require_dtype({DType::kFloat32});
    out.require_shape({count(), wanted.width}, "[count, width]").require_contiguous_rows();
    require(!overlaps_itself(out), "the rows of out overlap");
    // The first chunk is of about one batch, so that the device starts soon.
    for (int64_t first = 0, batches = 1; first < count(); batches = 4) {
      const int64_t end = end_of_chunk(first, batches * model_.scheduler_->batch_tokens());
      add(std::make_shared<const Tokens>(tokenize(first, end)), [&](size_t i) {
        return static_cast<float*>(out.data()) + (first + static_cast<int64_t>(i)) * out.stride(0);
      });
      first = end;
    }
    finish();
  }

  Wanted wanted;

 private:
  std::string_view choose_prompt() const {
    const Tensor text(args_.prompt, "prompt"), name(args_.prompt_name, "prompt_name");
    require(!text || !name, "prompt and prompt_name are both given; give one");
    if (text) {
      const std::string_view prompt = as_text(text);
      require(utf8_prefix_bytes(prompt) == prompt.size(), "prompt is not UTF-8");
      return prompt;
    }
    if (!name) return model_.folder_.default_prompt;
    const auto found = model_.folder_.prompts.find(as_text(name));
    if (found != model_.folder_.prompts.end()) return found->second;
    std::string names;
    for (const auto& prompt : model_.folder_.prompts)
      names += fmt::format("{}'{}'", names.empty() ? "" : ", ", prompt.first);
    fail(SERRATE_ERROR_INVALID_ARGUMENT, "prompt_name is '{}'; the folder has {}", shortened(as_text(name), 80),
         names.empty() ? "no prompts" : shortened(names, 400));
  }

  // Texts of about so many tokens, guessed from their bytes.
  int64_t end_of_chunk(int64_t first, int64_t tokens) const {
    constexpr size_t kBytesOfAToken = 5, kMostBytes = 64 << 20;
    size_t bytes = 0;
    for (; first < count() && tokens > 0 && bytes < kMostBytes; ++first) {
      const size_t size =
          prompt_.size() + given_.texts[first].size() + (given_.pairs.empty() ? 0 : given_.pairs[first].size());
      tokens -= std::min(static_cast<int64_t>(size / kBytesOfAToken) + 2, model_.info_.max_tokens);
      bytes += size;
    }
    return first;
  }

  const TextModel& model_;
  const serrate_text_model_args& args_;
  Texts given_;
  Tensor counts_;
  std::string_view prompt_;
  Scheduler::Call call_;
  Batch batch_;
};

void TextModel::embed(const serrate_text_model_args& args, const int32_t* cancel) const {
  require_supported(vectors_.model != nullptr, "the model's ONNX file gives only logits; call score");
  require(args.dimensions >= 0 && args.dimensions <= info_.dimensions, "dimensions is {}; the model's vectors have {}",
          args.dimensions, info_.dimensions);
  Request request(*this, vectors_, args, cancel);
  request.wanted = {.unpooled = folder_.pools_prompt ? 0 : request.count_prompt_tokens(),
                    .width = args.dimensions != 0 ? args.dimensions : info_.dimensions};
  if (folder_.normalizes) request.wanted.normalized = args.dimensions != 0 ? args.dimensions : vectors_.width;
  request.write_rows();
}

void TextModel::score(const serrate_text_model_args& args, const int32_t* cancel) const {
  require_supported(
      scores_.model != nullptr,
      "the model has no head for scores: its config.json names no architecture ...ForSequenceClassification");
  Request(*this, scores_, args, cancel).write_rows();
}

EmbeddedTokens TextModel::embed_tokens(const serrate_text_model_args& args, const int32_t* cancel) const {
  require_supported(token_vectors_.model != nullptr, "the model's ONNX file gives only logits; call score");
  require(args.out.dtype == SERRATE_DTYPE_NONE, "out is given; embed_tokens makes its own");
  Request request(*this, token_vectors_, args, cancel);
  const auto tokens = std::make_shared<Tokens>(request.tokenize(0, request.count()));
  graph::Constant vectors(DType::kFloat32, {std::ssize(tokens->ids), token_vectors_.width});
  auto* rows = static_cast<float*>(vectors.mutable_data());
  request.add(tokens, [&](size_t i) { return rows + tokens->offsets[i] * token_vectors_.width; });
  request.finish();
  return {std::move(*tokens), std::move(vectors)};
}

void TextModel::trim() const {
  scheduler_->trim();
  for (const Network* network : {&vectors_, &token_vectors_, &scores_}) {
    if (network->model) network->model->trim();
  }
}

}  // namespace serrate::text
