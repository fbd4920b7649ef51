#include "graph/rewrite/rule.hpp"

#include <cfloat>
#include <cmath>

namespace serrate::graph {

Condition is_about(const Pattern& scalar, double wanted) {
  return {scalar, [=](const Match& m) {
            // The exact constant then takes its place, which must change no more than rounding does.
            const double tolerance = 8 * (m[scalar]->dtype() == DType::kFloat64 ? DBL_EPSILON : FLT_EPSILON);
            const double rounded = Constant::scalar(m[scalar]->dtype(), wanted).number(0);
            return is_float(m[scalar]->dtype()) && std::abs(m.number(scalar) - rounded) <= tolerance * std::abs(wanted);
          }};
}

Condition is_exactly(const Pattern& scalar, double wanted) {
  return {scalar, [=](const Match& m) { return m.number(scalar) == wanted; }};
}

Condition has_same_shape(const Pattern& value, const Pattern& other) {
  return {value, [=](const Match& m) { return m[value]->shape() == m[other]->shape(); }};
}

Condition is_floating(const Pattern& value) {
  return {value, [=](const Match& m) { return is_float(m[value]->dtype()); }};
}

Condition has_kernel_type(const Pattern& value) {
  return {value, [=](const Match& m) { return is_float(m[value]->dtype()) && m[value]->dtype() != DType::kFloat64; }};
}

Condition is_row_of(const Pattern& parameter, const Pattern& rows) {
  return {parameter, [=](const Match& m) {
            const Value& row = *m[parameter];
            return row.rank() >= 1 && row.rank() <= m[rows]->rank() && row.size(-1) == m[rows]->size(-1) &&
                   product(row.shape()) == row.size(-1);
          }};
}

Condition reduces_last_axis(const Pattern& reduction) {
  return {reduction, [=](const Match& m) {
            Shape wanted = m.node(reduction).operands[0]->shape();
            if (wanted.empty()) return false;
            wanted.back() = 1;
            return m[reduction]->shape() == wanted;
          }};
}

Rule::Rule(const char* name) : definition_{name} {}
Rule::Rule(const Rule&) = default;
Rule& Rule::operator=(const Rule&) = default;
Rule::~Rule() = default;

Rule& Rule::match(std::vector<Pattern> outputs) {
  definition_.outputs = std::move(outputs);
  return *this;
}
Rule& Rule::match(const Pattern& output) { return match(std::vector{output}); }

Rule& Rule::when(Condition condition, const char* reason) {
  definition_.conditions.emplace_back(std::move(condition), reason);
  return *this;
}
Rule& Rule::when(const Pattern& subject, std::function<bool(const Match&)> test, const char* reason) {
  return when({subject, std::move(test)}, reason);
}

Rule& Rule::replace(std::vector<Pattern> results) {
  definition_.results = std::move(results);
  return *this;
}
Rule& Rule::replace(const Pattern& result) { return replace(std::vector{result}); }

Rule& Rule::priority(int priority) {
  definition_.priority = priority;
  return *this;
}

Rule& Rule::anchor(const Pattern& anchor) {
  definition_.anchor = anchor;
  return *this;
}

Rule& Rule::allow_sharing() {
  definition_.allows_sharing = true;
  return *this;
}

Rule& Rule::quietly() {
  definition_.quiet = true;
  return *this;
}

}  // namespace serrate::graph
