// From texts to vectors or scores: a folder's tokenizer, network and stages, and the batches that join them.
#pragma once

#include "serrate/text_model.h"
#include "text/folder.hpp"
#include "text/scheduler.hpp"

namespace serrate::text {

struct EmbeddedTokens : Tokens {
  std::optional<graph::Constant> vectors{};  // [tokens, width].
};

// The context's device must be current in each call, and in the constructor.
class TextModel {
 public:
  TextModel(std::shared_ptr<const Context> context, const std::string& folder,
            const serrate_text_model_options& options);

  const Context& context() const { return *context_; }
  const serrate_text_model_info& info() const { return info_; }
  const std::vector<std::string>& labels() const { return labels_; }

  void embed(const serrate_text_model_args& args, const int32_t* cancel) const;
  void score(const serrate_text_model_args& args, const int32_t* cancel) const;
  EmbeddedTokens embed_tokens(const serrate_text_model_args& args, const int32_t* cancel) const;
  void trim() const;

 private:
  class Request;

  std::shared_ptr<const Context> context_;
  Folder folder_;
  std::unique_ptr<Tokenizer> tokenizer_;
  serrate_text_model_info info_{};
  std::vector<std::string> labels_;
  Network vectors_, token_vectors_, scores_;  // They share their weights.
  std::unique_ptr<Scheduler> scheduler_;
};

}  // namespace serrate::text
