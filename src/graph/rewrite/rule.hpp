// A rewrite rule: a source pattern, conditions with reasons, and a result pattern.
#pragma once

#include "graph/rewrite/pattern.hpp"

namespace serrate::graph {

// A condition is about one pattern, whose node a refusal names. It holds wherever that pattern bound nothing.
struct Condition {
  Pattern subject;
  std::function<bool(const Match&)> test;
};

// A scalar equals `wanted`, as nearly as its type can hold it.
Condition is_about(const Pattern& scalar, double wanted);
Condition is_exactly(const Pattern& scalar, double wanted);
Condition has_same_shape(const Pattern& value, const Pattern& other);
Condition is_floating(const Pattern& value);
// float32, float16 or bfloat16.
Condition has_kernel_type(const Pattern& value);
// One number for each element of the last axis of `rows`, on no more axes than `rows` has.
Condition is_row_of(const Pattern& parameter, const Pattern& rows);
// A reduction takes the last axis and no other.
Condition reduces_last_axis(const Pattern& reduction);

class Rule {
 public:
  explicit Rule(const char* name);
  Rule(const Rule&);
  Rule& operator=(const Rule&);
  ~Rule();

  // A later output is a part of the first, or an operator that shares its first operand with a part of the first.
  Rule& match(std::vector<Pattern> outputs);
  Rule& match(const Pattern& output);
  // Conditions are tested in order, so each may rely on those before it. `reason` says what is wrong when it fails.
  Rule& when(Condition condition, const char* reason);
  Rule& when(const Pattern& subject, std::function<bool(const Match&)> test, const char* reason);
  // One result for each output. It must have that output's type.
  Rule& replace(std::vector<Pattern> results);
  Rule& replace(const Pattern& result);

  // Within a pass, a rule of higher priority is tried on the whole graph first. The default is 0.
  Rule& priority(int priority);
  // The search starts at each node of this operator, and the report accounts for every one that is left.
  Rule& anchor(const Pattern& anchor);
  // Inner values may have other users, for whom they stay. For rules whose inner nodes cost nothing.
  Rule& allow_sharing();
  // Leaves refusals out of the report, for rules that most matches are not meant for.
  Rule& quietly();

  struct Definition {
    const char* name;
    std::vector<Pattern> outputs{};
    std::vector<std::pair<Condition, const char*>> conditions{};
    std::vector<Pattern> results{};
    Pattern anchor{};
    int priority = 0;
    bool allows_sharing = false;
    bool quiet = false;
  };
  const Definition* operator->() const { return &definition_; }

 private:
  Definition definition_;
};

}  // namespace serrate::graph
