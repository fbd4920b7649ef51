#include <algorithm>
#include <charconv>
#include <set>

#include "core/require.hpp"
#include "core/tuning/table.hpp"

namespace serrate {
namespace {

constexpr std::string_view kMagic = "serrate-tuning ";
constexpr std::string_view kVersion = "1";
constexpr std::string_view kArrow = "->";
constexpr std::string_view kSpace = " \t\r";

bool is_control(char letter) { return static_cast<unsigned char>(letter) < ' ' || letter == '\x7f'; }

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

// Enough of some text to find it by, and safe to print.
std::string excerpt(std::string_view text) {
  std::string shown(text.substr(0, 40));
  std::ranges::replace_if(
      shown, [](char letter) { return is_control(letter) || static_cast<unsigned char>(letter) > 127; }, '?');
  return shown;
}

class LineReader {
 public:
  LineReader(std::string_view line, const std::string& path, int64_t number)
      : rest_(line), path_(path), number_(number) {}

  void read_header() const {
    if (!rest_.starts_with(kMagic)) {
      refuse(
          fmt::format("it starts with \"{}\"; a tuning file starts with \"{}{}\"", excerpt(rest_), kMagic, kVersion));
    }
    const std::string_view version = trimmed(rest_.substr(kMagic.size()));
    if (version != kVersion) {
      refuse(fmt::format("the format's version is \"{}\"; this library reads {}", excerpt(version), kVersion));
    }
  }

  TuningEntry read_entry() {
    TuningEntry entry;
    while (!rest_.empty() && !rest_.starts_with(kArrow)) read_field(entry.key);
    if (rest_.empty()) refuse("there is no \"->\" between the product and its choice");
    rest_ = trimmed(rest_.substr(kArrow.size()));
    names_.clear();
    while (!rest_.empty()) read_field(entry.choice);
    for (const char* name : {"device", "path", "type", "out", "layout", "bias", "activation"}) need(entry.key, name);
    for (const char* name : {"cublaslt", "alignment", "m", "k", "n"}) need_number(entry.key, name);
    need(entry.choice, "kernel");
    need_number(entry.choice, "time");
    return entry;
  }

 private:
  [[noreturn]] void refuse(const std::string& reason) const {
    fail(SERRATE_ERROR_FILE, "{}, line {}: {}", path_, number_, reason);
  }

  void need(const TuningFields& fields, const char* name) const {
    if (fields.find(name) == nullptr) refuse(fmt::format("the field \"{}\" is missing", name));
  }

  void need_number(const TuningFields& fields, const char* name) const {
    need(fields, name);
    if (!fields.number(name)) {
      refuse(fmt::format("{} is \"{}\"; it must be a whole number", name, excerpt(*fields.find(name))));
    }
  }

  void read_field(TuningFields& fields) {
    const size_t equals = rest_.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_");
    if (equals == 0 || equals == rest_.npos || rest_[equals] != '=') {
      refuse(fmt::format("found \"{}\" where name=value belongs", excerpt(rest_)));
    }
    const std::string_view name = rest_.substr(0, equals);
    const bool is_quoted = rest_.substr(equals + 1).starts_with('"');
    rest_.remove_prefix(equals + (is_quoted ? 2 : 1));
    const size_t end = is_quoted ? rest_.find('"') : std::min(rest_.find_first_of(kSpace), rest_.size());
    if (end == rest_.npos) refuse(fmt::format("the value of {} has no closing quote", excerpt(name)));
    const std::string_view value = rest_.substr(0, end);
    if (value.empty()) refuse(fmt::format("{} has no value", excerpt(name)));
    if (std::ranges::any_of(value, is_control) || value.find('"') != value.npos) {
      refuse(fmt::format("the value of {} holds a quote or a control character", excerpt(name)));
    }
    if (!names_.insert(name).second) refuse(fmt::format("the field \"{}\" comes twice", excerpt(name)));
    fields.add(name, value);
    rest_ = trimmed(rest_.substr(end + (is_quoted ? 1 : 0)));
  }

  std::string_view rest_;
  const std::string& path_;
  int64_t number_;
  std::set<std::string_view> names_;  // So far, on this side of the arrow.
};

}  // namespace

TuningFields& TuningFields::add(std::string_view name, std::string_view value) {
  std::string& stored = fields_.emplace_back(name, value).second;
  std::ranges::replace_if(
      stored, [](char letter) { return letter == '"' || is_control(letter); }, '_');
  return *this;
}

TuningFields& TuningFields::add(std::string_view name, int64_t value) { return add(name, std::to_string(value)); }

const std::string* TuningFields::find(std::string_view name) const {
  for (const auto& field : fields_) {
    if (field.first == name) return &field.second;
  }
  return nullptr;
}

std::optional<int64_t> TuningFields::number(std::string_view name) const {
  const std::string* text = find(name);
  if (text == nullptr) return {};
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text->data(), text->data() + text->size(), value);
  if (error != std::errc() || end != text->data() + text->size() || value < 0) return {};
  return value;
}

std::string TuningFields::text() const {
  std::string line;
  for (const auto& [name, value] : fields_) {
    const char* quote = value.find(' ') == value.npos ? "" : "\"";
    line.append(line.empty() ? "" : " ").append(name).append("=").append(quote).append(value).append(quote);
  }
  return line;
}

std::string TuningFields::identity() const {
  TuningFields sorted = *this;
  std::ranges::sort(sorted.fields_);
  return sorted.text();
}

TuningEntries parse_tuning(std::string_view text, const std::string& path) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  TuningEntries entries;
  // Apart from the entries, so that a line never costs a search through the fields of an earlier one.
  std::map<std::string, int64_t> times;
  bool has_header = false;
  for (int64_t number = 1; !text.empty(); ++number) {
    const size_t end = std::min(text.find('\n'), text.size());
    const std::string_view line = trimmed(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
    if (line.empty() || (has_header && line.starts_with('#'))) continue;
    LineReader reader(line, path, number);
    // Files may be joined end to end.
    if (!has_header || line.starts_with(kMagic)) {
      reader.read_header();
      has_header = true;
    } else {
      TuningEntry entry = reader.read_entry();
      std::string identity = entry.key.identity();
      const int64_t time = entry.choice.number("time").value_or(0);
      int64_t& latest = times[identity];
      if (time < latest) continue;
      latest = time;
      entries.insert_or_assign(std::move(identity), std::move(entry));
    }
  }
  return entries;
}

std::string format_tuning(const TuningEntries& entries) {
  std::string text = fmt::format("{}{}\n", kMagic, kVersion);
  for (const auto& [identity, entry] : entries) {
    text += fmt::format("{} {} {}\n", entry.key.text(), kArrow, entry.choice.text());
  }
  return text;
}

void merge_tuning(TuningEntries& into, TuningEntries from) {
  into.merge(from);
  for (auto& [identity, entry] : from) {
    TuningEntry& kept = into.at(identity);
    if (kept.choice.number("time") <= entry.choice.number("time")) kept = std::move(entry);
  }
}

}  // namespace serrate
