// Every operation of the library in one form, so that a suite can hold all of them to one rule.
#pragma once

#include <optional>
#include <span>

#include "support/harness.hpp"

namespace robustness {

using namespace harness;

struct Operation {
  const char* name;  // The entry's, without the prefix.
  // Makes a random valid call on every back end, and checks its results against the reference.
  void (*draw)(Random&);
  // What the header says of its tensors, as lists with spaces between. A name that ends in * is a prefix.
  const char* outputs = "out";
  const char* in_place = "";  // OUTPUT=INPUT.
  const char* ignored = "";
  int weight = 1;  // Its share of the differential test's draws.
};

std::span<const Operation> operations();
// The entries that have a workspace query, according to the ABI baseline.
std::vector<std::string> operations_in_abi();

// A tensor that a call uses.
struct Field {
  std::string name;
  size_t offset = 0;
  serrate_tensor tensor{};
  bool is_output = false;
};

// A valid call that is about to be made.
struct Target {
  const Operation& operation;
  const Backend& backend;
  const Invocation& call;
  std::vector<Field> fields;  // Those that have elements.
  const TensorLog& log;

  bool may_be_in_place(const Field& output, const Field& other) const;
  // The struct's `status`, if it has one.
  std::optional<size_t> status_offset() const;
};

// The memory of a call's tensors at one time, with their guards.
class Snapshot {
 public:
  explicit Snapshot(const Target& target);

  void restore() const;
  // Of the fields for which `chosen` holds.
  Verdict is_unchanged(const std::function<bool(const Field&)>& chosen) const;
  Verdict is_unchanged() const;

 private:
  const Target& target_;
  std::vector<DeviceTensor::Image> images_;
};

// What a call's outputs hold at one time.
class Results {
 public:
  explicit Results(const Target& target);

  // The outputs now differ from these by at most `share` of the largest of each, or of 1.
  Verdict recur(double share = 0) const;

 private:
  const Target& target_;
  std::vector<Array> arrays_;
};

// Covers another kernel or another order of sums, in any type.
inline constexpr double kRoundings = 1.0 / 32;

// Draws `rounds` calls of each operation, or as many as SERRATE_TEST_CASES says. `meddle` gets each before it is made,
// and must leave the tensors as they were. The draw's own check then shows that the context still works.
void before_every_operation(int64_t rounds, const std::function<void(const Target&, Random&)>& meddle);

}  // namespace robustness
