// Tuned choices, and their text form. docs/tuning.md defines the format. Fields and kernels that this version does not
// know are kept as they are, so files pass unharmed between versions.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/fork.hpp"

namespace serrate {

// name=value pairs, in the order of their line.
class TuningFields {
 public:
  TuningFields& add(std::string_view name, std::string_view value);
  TuningFields& add(std::string_view name, int64_t value);

  const std::string* find(std::string_view name) const;
  // Nothing if the field is absent, or is not a whole number from 0 up.
  std::optional<int64_t> number(std::string_view name) const;

  std::string text() const;
  // Equal for the same fields in any order.
  std::string identity() const;

 private:
  std::vector<std::pair<std::string, std::string>> fields_;
};

struct TuningEntry {
  TuningFields key;
  TuningFields choice;  // Has `kernel`, and `time`: when it was tuned.
};

// By the key's identity.
using TuningEntries = std::map<std::string, TuningEntry>;

// Throws an Error that names `path` and the line.
TuningEntries parse_tuning(std::string_view text, const std::string& path);
std::string format_tuning(const TuningEntries& entries);
// Of two entries with one key the later stays, and in a tie that of `from`.
void merge_tuning(TuningEntries& into, TuningEntries from);

// A context's choices. Thread-safe.
class TuningTable {
 public:
  void load(const std::string& path);
  void save(const std::string& path);
  // Loads the file that SERRATE_TUNING_FILE names, if any; once that has worked, it does nothing.
  void load_default();

  // Stamps the entry as later than any that it replaces.
  void insert(TuningEntry entry);
  bool is_empty();
  std::optional<TuningFields> find(const TuningFields& key);

 private:
  Mutex mutex_;
  TuningEntries entries_;
  bool has_default_ = false;
};

}  // namespace serrate
