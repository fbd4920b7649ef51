// The host arrays of a Case.
#pragma once

#include "attention/case.hpp"

namespace attention_tests {

struct Side {
  Sizes leading_shape;  // [tokens] or [batch, tokens].
  Sizes first_rows;     // Of each sequence, counted over the leading axes.
  Array offsets;        // Absent if the call leaves it out.
  Array lengths;

  int64_t tokens() const { return leading_shape.back(); }
  Sizes shape(int64_t heads, int64_t dim) const;
};

struct Inputs {
  explicit Inputs(Case description);

  Sizes out_shape() const { return query_side.shape(c.heads, c.out_dim()); }
  Sizes lse_shape() const;
  // Where lse holds a head's value for a row of q.
  int64_t lse_index(int64_t row, int64_t head) const;

  Case c;
  Side query_side, key_side;
  Sizes first_blocks;  // Where each sequence's block starts in block_bias.
  Array q, k, v, bias, block_bias, relative_bias, alibi, sinks;
};

}  // namespace attention_tests
