#include "core/settings.hpp"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "core/files.hpp"
#include "core/require.hpp"
#include "core/text.hpp"

namespace serrate {
namespace {

constexpr size_t kShownBytes = 80;

void require_size(size_t bytes, const std::string& name) {
  constexpr size_t kMostBytes = size_t{64} << 20;
  require_supported(bytes <= kMostBytes, "{} has {} bytes; a JSON file may have at most {} MiB", name, bytes,
                    kMostBytes >> 20);
}

const nlohmann::json& null_value() {
  static const nlohmann::json value;
  return value;
}

}  // namespace

void Setting::read(const std::string& path, const std::function<void(const Setting&)>& use, const Edit& edit) {
  const InputFile file(path);
  require_size(file.size(), path);
  parse(file.read_all(), path, use, edit);
}

void Setting::read_optional(const std::string& path, const std::function<void(const Setting&)>& use) {
  // A link that leads nowhere is a download that broke off, not a missing file.
  std::error_code error;
  const bool is_missing = std::filesystem::symlink_status(path, error).type() == std::filesystem::file_type::not_found;
  is_missing ? parse("{}", path, use) : read(path, use);
}

void Setting::parse(std::string_view json, const std::string& name, const std::function<void(const Setting&)>& use,
                    const Edit& edit) {
  require_size(json.size(), name);
  refuse_lfs_pointer(json, name);
  nlohmann::json root;
  try {
    root = nlohmann::json::parse(json);
  } catch (const nlohmann::json::exception& error) {
    const std::string_view reason = error.what();
    fail(SERRATE_ERROR_FILE, "{} is not JSON in UTF-8: {}", name,
         shortened(reason.substr(reason.find(' ') + 1), 3 * kShownBytes));
  }
  if (edit) edit(root);
  use({&root, nullptr, name});
}

Setting::operator bool() const { return !value_->is_null(); }
bool Setting::is_text() const { return value_->is_string(); }
bool Setting::is_list() const { return value_->is_array(); }

std::string Setting::brief() const {
  if (!value_->is_structured()) return value_->dump();
  return fmt::format(fmt::runtime(is_list() ? "[{}]" : "{{{}}}"), value_->empty() ? "" : "...");
}

Setting Setting::operator[](std::string_view key) const {
  const auto found = checked(value_->is_object(), "an object").find(key);
  return {found == value_->end() ? &null_value() : &*found, this, key};
}

Setting Setting::item(size_t index) const {
  return {index < size() ? &(*value_)[index] : &null_value(), this, {}, index};
}
size_t Setting::size() const { return checked(is_list(), "a list").size(); }

void Setting::for_each_item(const std::function<void(const Setting&)>& visit) const {
  for (size_t index = 0; index < size(); ++index) visit(item(index));
}

void Setting::for_each_member(const std::function<void(const std::string&, const Setting&)>& visit) const {
  const auto& members = checked(value_->is_object(), "an object").get_ref<const nlohmann::json::object_t&>();
  for (const auto& [key, value] : members) visit(key, {&value, this, key});
}

const std::string& Setting::text() const { return checked(is_text(), "text").get_ref<const std::string&>(); }
double Setting::number() const { return checked(value_->is_number(), "a number").get<double>(); }
bool Setting::flag() const { return checked(value_->is_boolean(), "true or false").get<bool>(); }

int32_t Setting::count() const {
  const bool fits = value_->is_number_unsigned() && value_->get<uint64_t>() <= INT32_MAX;
  return checked(fits, "a whole number from 0 to 2^31 - 1").get<int32_t>();
}

uint64_t Setting::wide_count() const {
  return checked(value_->is_number_unsigned(), "a whole number, 0 or more").get<uint64_t>();
}

void Setting::allow_only(std::initializer_list<std::string_view> keys) const {
  for_each_member([&](const std::string& key, const Setting& member) {
    if (std::ranges::find(keys, key) == keys.end()) member.refuse("is a setting that serrate does not know");
  });
}

void Setting::reject(std::string_view problem) const { fail(SERRATE_ERROR_FILE, "{} {}", place(), problem); }
void Setting::refuse(std::string_view problem) const { fail(SERRATE_ERROR_UNSUPPORTED, "{} {}", place(), problem); }

void Setting::refuse_unknown() const {
  refuse(fmt::format("is '{}', which serrate does not have", shortened(text(), kShownBytes)));
}

const nlohmann::json& Setting::checked(bool fits, const char* expected) const {
  if (!fits) reject(fmt::format("{}must be {}", *this ? "" : "is missing; it ", expected));
  return *value_;
}

std::string Setting::place() const {
  std::string steps;
  const Setting* at = this;
  for (; at->parent_ != nullptr; at = at->parent_) {
    steps.insert(0, at->key_.data() == nullptr ? fmt::format("[{}]", at->index_)
                                               : fmt::format(".{}", shortened(at->key_, kShownBytes)));
  }
  return steps.empty() ? std::string(at->key_) : fmt::format("{}: {}", at->key_, steps.substr(steps[0] == '.' ? 1 : 0));
}

}  // namespace serrate
