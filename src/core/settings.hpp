// The values of a model's JSON files. Each error names the file and the place in it.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace serrate {

// A view of one value. It must not outlive the view that it came from. A missing value counts as null.
class Setting {
 public:
  using Edit = std::function<void(nlohmann::json&)>;  // Changes the contents before they are used.
  static void read(const std::string& path, const std::function<void(const Setting&)>& use, const Edit& edit = {});
  // A missing file counts as an empty object.
  static void read_optional(const std::string& path, const std::function<void(const Setting&)>& use);
  // `name` stands for the text in errors.
  static void parse(std::string_view json, const std::string& name, const std::function<void(const Setting&)>& use,
                    const Edit& edit = {});

  explicit operator bool() const;
  bool is_text() const;
  bool is_list() const;
  // A number, text or flag as JSON spells it. A list or an object is "[]" or "{}", with "..." for any contents.
  std::string brief() const;

  // Each of these fails for a value of another type.
  Setting operator[](std::string_view key) const;
  Setting item(size_t index) const;
  size_t size() const;
  void for_each_item(const std::function<void(const Setting&)>& visit) const;
  void for_each_member(const std::function<void(const std::string&, const Setting&)>& visit) const;
  const std::string& text() const;
  double number() const;
  int32_t count() const;  // From 0 to INT32_MAX.
  uint64_t wide_count() const;
  bool flag() const;

  std::string text_or(std::string_view absent) const { return *this ? text() : std::string(absent); }
  double number_or(double absent) const { return *this ? number() : absent; }
  int32_t count_or(int32_t absent) const { return *this ? count() : absent; }
  bool flag_or(bool absent) const { return *this ? flag() : absent; }

  // Refuses any other member, by its name.
  void allow_only(std::initializer_list<std::string_view> keys) const;

  // These complete a sentence that starts with the value's place. The first is for a damaged file.
  [[noreturn]] void reject(std::string_view problem) const;
  [[noreturn]] void refuse(std::string_view problem) const;
  // For text that names something this library lacks.
  [[noreturn]] void refuse_unknown() const;

 private:
  Setting(const nlohmann::json* value, const Setting* parent, std::string_view key, size_t index = 0)
      : value_(value), parent_(parent), key_(key), index_(index) {}

  const nlohmann::json& checked(bool fits, const char* expected) const;
  std::string place() const;

  const nlohmann::json* value_;
  const Setting* parent_;
  std::string_view key_;  // Null data in a list; at the root, the file's name.
  size_t index_;
};

}  // namespace serrate
