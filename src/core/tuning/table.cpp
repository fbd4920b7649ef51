#include "core/tuning/table.hpp"

#include <cstdlib>
#include <ctime>

#include "core/files.hpp"
#include "core/host_device.hpp"
#include "core/require.hpp"

namespace serrate {

void TuningTable::load(const std::string& path) {
  const std::optional<std::string> text = read_file(path);
  if (!text) fail(SERRATE_ERROR_FILE, "cannot read {}: there is no such file", path);
  TuningEntries loaded = parse_tuning(*text, path);
  const std::lock_guard lock(mutex_);
  merge_tuning(entries_, std::move(loaded));
}

void TuningTable::save(const std::string& path) {
  update_file(path, [&](const std::string& text) {
    TuningEntries merged = parse_tuning(text, path);
    const std::lock_guard lock(mutex_);
    merge_tuning(merged, entries_);
    return format_tuning(merged);
  });
}

void TuningTable::load_default() {
  const std::lock_guard lock(mutex_);
  if (has_default_) return;
  if (const char* path = std::getenv("SERRATE_TUNING_FILE"); path != nullptr && *path != 0) {
    merge_tuning(entries_, parse_tuning(read_file(path).value_or(""), path));
  }
  has_default_ = true;
}

void TuningTable::insert(TuningEntry entry) {
  const std::lock_guard lock(mutex_);
  TuningEntry& kept = entries_[entry.key.identity()];
  const int64_t replaced = lesser(kept.choice.number("time").value_or(0), INT64_MAX - 1);
  entry.choice.add("time", greater<int64_t>(std::time(nullptr), replaced + 1));
  kept = std::move(entry);
}

bool TuningTable::is_empty() {
  const std::lock_guard lock(mutex_);
  return entries_.empty();
}

std::optional<TuningFields> TuningTable::find(const TuningFields& key) {
  const std::string identity = key.identity();
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(identity);
  if (found == entries_.end()) return {};
  return found->second.choice;
}

}  // namespace serrate
