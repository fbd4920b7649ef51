// Symbolic integers: the sizes of axes, and the elements of the small tensors that exporters compute sizes with.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace serrate::graph {

// A polynomial over symbols and over the functions below, kept in one canonical form: == proves that two are equal in
// every run, and != proves nothing. Arithmetic throws an Error when it overflows.
class Dim {
 public:
  Dim(int64_t constant = 0) : constant_(constant) {}  // NOLINT(google-explicit-constructor)
  // Made by Graph::add_symbol. `index` is the symbol's place in the values that evaluate() takes.
  static Dim symbol(int index, const std::string& name, bool may_be_negative);

  bool is_constant() const { return terms_ == nullptr; }
  // The value, if is_constant().
  int64_t constant() const { return constant_; }
  // The index, if this is one symbol and nothing else.
  std::optional<int> symbol_index() const;
  // Bounds that hold in every run.
  int64_t least() const;
  int64_t most() const;

  int64_t evaluate(std::span<const int64_t> symbols) const;
  // This with `to` in place of each `from`, which is a symbol or one call of a function.
  Dim substitute(const Dim& from, const Dim& to) const;
  std::string text() const;

  friend bool operator==(const Dim& a, const Dim& b);

 private:
  friend struct Polynomial;
  int64_t constant_;
  std::shared_ptr<const struct Terms> terms_;
};

Dim operator+(const Dim& a, const Dim& b);
Dim operator-(const Dim& a, const Dim& b);
Dim operator*(const Dim& a, const Dim& b);
// Rounds towards zero. A divisor of zero gives zero.
Dim operator/(const Dim& a, const Dim& b);
Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);
// 1 or 0.
Dim is_less(const Dim& a, const Dim& b);
Dim is_equal(const Dim& a, const Dim& b);
Dim select(const Dim& condition, const Dim& if_not_zero, const Dim& if_zero);

using Shape = std::vector<Dim>;
using Integers = std::vector<int64_t>;

Dim product(std::span<const Dim> dims);
Shape to_shape(std::span<const int64_t> sizes);
// Nothing unless each is constant.
std::optional<Integers> to_integers(std::span<const Dim> dims);
Integers evaluate(std::span<const Dim> dims, std::span<const int64_t> symbols);
// As in "[batch, sequence, 384]".
std::string text_of(std::span<const Dim> dims);

}  // namespace serrate::graph
