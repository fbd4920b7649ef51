#include "line_reader.hpp"

#include <cerrno>
#include <cstring>
#include <stdexcept>

#include "escaped.hpp"

namespace serrate::cli {
namespace {

constexpr size_t kBufferBytes = 64 << 10;
constexpr size_t kMostBytes = 16 << 20;  // The library's limit for a text. A block ends once it has as many.
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

}  // namespace

LineReader::LineReader(const std::string& path)
    : name_(path == "-" ? "standard input" : escaped(path)),
      file_(path == "-" ? stdin : std::fopen(path.c_str(), "rb"), std::fclose) {
  if (file_ == nullptr || fstat(fileno(file_.get()), &opened_) != 0) fail_to_read();
  buffer_.resize(kBufferBytes);
}

bool LineReader::is_same_file(const std::string& path) const {
  struct stat other {};
  return stat(path.c_str(), &other) == 0 && other.st_dev == opened_.st_dev && other.st_ino == opened_.st_ino;
}

void LineReader::read(int64_t most_lines, Lines& lines) {
  lines.first = lines_;
  lines.bytes_in_file = 0;
  lines.texts.clear();
  lines.offsets.assign(1, 0);
  while (lines.count() < most_lines && lines.texts.size() < kMostBytes && append_line(lines)) {
    lines.offsets.push_back(std::ssize(lines.texts));
    ++lines_;
  }
}

bool LineReader::append_line(Lines& lines) {
  std::string& texts = lines.texts;
  const size_t start = texts.size();
  bool has_ended = false;
  while (!has_ended && (!unread_.empty() || refill())) {
    const std::string_view part = unread_.substr(0, unread_.find('\n'));
    // Without its byte order mark, English in UTF-16 is valid UTF-8.
    if (part.find('\0') != std::string_view::npos) {
      refuse_line("has a zero byte, as UTF-16 does; save the file as UTF-8");
    }
    texts += part;
    if (texts.size() - start > kMostBytes + kByteOrderMark.size() + 1) {
      refuse_line(fmt::format("has over {} MiB, the limit for a text", kMostBytes >> 20));
    }
    has_ended = part.size() < unread_.size();
    const size_t taken = part.size() + (has_ended ? 1 : 0);
    unread_.remove_prefix(taken);
    lines.bytes_in_file += static_cast<int64_t>(taken);
  }
  if (lines_ == 0 && texts.starts_with(kByteOrderMark)) texts.erase(0, kByteOrderMark.size());
  if (texts.size() == start) return has_ended;
  if (texts.back() == '\r') texts.pop_back();
  if (lines_ == 0 && !has_ended && texts.find('\r') != std::string::npos) {
    refuse_line("is the only one, and holds a CR; save the file with LF or CRLF at the ends of its lines");
  }
  return true;
}

bool LineReader::refill() {
  if (std::feof(file_.get()) != 0) return false;
  unread_ = {buffer_.data(), std::fread(buffer_.data(), 1, buffer_.size(), file_.get())};
  struct stat now {};
  if (std::ferror(file_.get()) != 0 || fstat(fileno(file_.get()), &now) != 0) fail_to_read();
  if (S_ISREG(now.st_mode) && (now.st_size != opened_.st_size || now.st_mtim.tv_sec != opened_.st_mtim.tv_sec ||
                               now.st_mtim.tv_nsec != opened_.st_mtim.tv_nsec)) {
    throw std::runtime_error(name_ + " changed while it was read");
  }
  return !unread_.empty();
}

void LineReader::fail_to_read() const {
  const char* reason = std::strerror(errno);
  throw std::runtime_error(fmt::format("cannot read {}: {}", name_, reason));
}

void LineReader::refuse_line(std::string_view problem) const {
  throw std::runtime_error(fmt::format("line {} of {} {}", lines_ + 1, name_, problem));
}

}  // namespace serrate::cli
