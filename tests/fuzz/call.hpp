// Builds one call of a C entry from the fuzzer's bytes. The description of an operation asks for a valid call, and a
// byte from kTwist up bends the part that it is read for. Bytes past the end read as 0, which gives the plainest call.
#pragma once

#include <functional>
#include <limits>
#include <span>
#include <string>

#include "expect.hpp"
#include "memory.hpp"
#include "serrate/operation.h"

namespace fuzz {

using Sizes = std::vector<int64_t>;

inline Sizes operator+(Sizes first, const Sizes& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

class Call {
 public:
  static constexpr int kTwist = 240;

  explicit Call(std::span<const uint8_t> bytes) : bytes_(bytes) {}

  int byte();
  bool flip() { return byte() % 2 != 0; }
  bool twists() { return byte() >= kTwist; }
  int32_t pick(std::initializer_list<int32_t> values) { return values.begin()[byte() % values.size()]; }
  // Up to the next line break.
  std::string line();
  bool is_spent() const { return bytes_.empty(); }

  // A limit of some integer type, or a neighbour of one.
  int64_t extreme();
  // Mostly small; also 0, or beside a tile's edge, or when twisted an extreme.
  int64_t size();
  // Up to `most` sizes.
  Sizes sizes(int most);
  // A product that wraps, since its factors may be extremes.
  static int64_t times(int64_t a, int64_t b) { return static_cast<int64_t>(static_cast<uint64_t>(a) * b); }
  static int64_t plus(int64_t a, int64_t b) { return static_cast<int64_t>(static_cast<uint64_t>(a) + b); }
  // float32, float16 or bfloat16; and float64 too.
  int32_t narrow_float() { return 1 + byte() % 3; }
  int32_t any_float() { return 1 + byte() % 4; }
  int32_t any_type() { return 1 + byte() % 10; }
  int32_t index_type() { return flip() ? SERRATE_DTYPE_INT64 : SERRATE_DTYPE_INT32; }

  // From 0 to below `count`, or when twisted an extreme.
  template <class Integer>
  void option(Integer& field, int count) {
    const int drawn = byte();
    field = static_cast<Integer>(drawn >= kTwist ? extreme() : drawn % count);
  }
  // From 0 to 1, or when twisted NaN, an infinity or the like.
  void option(double& field);

  void input(serrate_tensor& field, int32_t dtype, const Sizes& shape);
  // Half of the time it is `in_place` itself, if that is given.
  void output(serrate_tensor& field, int32_t dtype, const Sizes& shape, const serrate_tensor* in_place = nullptr);
  // A view of at most so many of another tensor's first columns.
  void first_columns(serrate_tensor& field, const serrate_tensor& whole, int64_t columns);
  void maybe_input(serrate_tensor& field, int32_t dtype, const Sizes& shape);
  void maybe_output(serrate_tensor& field, int32_t dtype, const Sizes& shape);
  void status(serrate_tensor& field) { maybe_output(field, SERRATE_DTYPE_INT64, {SERRATE_STATUS_SIZE}); }
  // Values from 0 to `most`.
  void indices(serrate_tensor& field, const Sizes& shape, int64_t most, int32_t dtype = 0);
  // batch + 1 values that do not decrease, from 0 to `rows`.
  void offsets(serrate_tensor& field, int64_t batch, int64_t rows);

  // A copy of a versioned struct, in memory exactly as long as its struct_size, which may be twisted.
  template <class Struct>
  Struct* versioned(Struct& value) {
    return static_cast<Struct*>(versioned(&value, sizeof value));
  }

  template <class Args>
  void run(const char* name, Args& args, serrate_error* (*query)(serrate_context*, const Args*, int64_t*),
           serrate_error* (*operation)(serrate_context*, const Args*, void*, int64_t, void*)) {
    const Args* given = versioned(args);
    serrate_tensor description;
    code_of(serrate_describe_output(name, given, "out", 2, &description));  // It works out every output on the way.
    run([&](int64_t* bytes) { return query(cpu_context(), given, bytes); },
        [&](void* workspace, int64_t bytes) { return operation(cpu_context(), given, workspace, bytes, nullptr); });
  }

  // Whether an operation ran to its end.
  bool succeeded() const { return succeeded_; }
  Memory& memory() { return memory_; }

 private:
  struct Operand {
    serrate_tensor* field;
    char* data;  // Null if it has no memory of its own.
    int64_t bytes;
    bool is_input;
  };

  void lay_out(serrate_tensor& tensor);
  void twist(serrate_tensor& tensor);
  // Returns whether the tensor got memory of its own.
  bool add(serrate_tensor& field, int32_t dtype, const Sizes& shape, bool is_input);
  void* versioned(void* value, int64_t bytes);
  void run(const std::function<serrate_error*(int64_t*)>& query,
           const std::function<serrate_error*(void*, int64_t)>& operation);

  std::span<const uint8_t> bytes_;
  Memory memory_;
  std::vector<Operand> operands_;
  bool succeeded_ = false;
};

struct Entry {
  const char* name;
  void (*call)(Call&);
};

// The entries that have no workspace query, in groups.
std::span<const Entry> other_entries();

}  // namespace fuzz
