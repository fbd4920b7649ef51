// Tokenized texts on their way to one run of a network. They may be those of several callers.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "graph/model.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace serrate::text {

// A model with one output: a row for each text, or for each token.
struct Network {
  std::unique_ptr<graph::Model> model;  // Null if the folder cannot give this output.
  int64_t width = 0;
  bool gives_tokens = false;
  // These are as in PackedNetwork.
  bool pads_inside = false;
  std::optional<int32_t> uncounted_id, padding_id;
  bool takes_types = true;  // Otherwise each is 0.
};

// What one caller wants of its texts' rows.
struct Wanted {
  int64_t unpooled = 0;    // The first tokens, which are a prompt's.
  int64_t width = 0;       // The first so many values.
  int64_t normalized = 0;  // Not 0: they are divided by the length of the first so many.
};

// It has a token to pool.
struct Sequence {
  std::span<const int32_t> ids, types;
  const Wanted* wanted;
  float* result;
};

struct Batch {
  const Network* network;
  std::vector<Sequence> sequences{};
  int64_t tokens = 0, longest = 0;
  std::vector<std::shared_ptr<const Tokens>> kept{};  // What the sequences point into.

  // Whether the work stays within `budget` tokens with so many more sequences.
  bool has_room(int64_t count, int64_t more_tokens, int64_t their_longest, int64_t budget) const {
    if (sequences.empty()) return true;
    if (!network->pads_inside) return tokens + more_tokens <= budget;
    return (std::ssize(sequences) + count) * std::max(longest, their_longest) <= budget;
  }

  void add(const Sequence& sequence) {
    sequences.push_back(sequence);
    tokens += std::ssize(sequence.ids);
    longest = std::max(longest, std::ssize(sequence.ids));
  }
};

}  // namespace serrate::text
