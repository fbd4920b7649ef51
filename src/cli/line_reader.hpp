// The lines of a text file or a pipe, a block at a time.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace serrate::cli {

// Packed as the library takes texts, without their line ends.
struct Lines {
  int64_t first = 0;  // How many came before.
  int64_t bytes_in_file = 0;
  std::string texts;
  std::vector<int64_t> offsets;

  int64_t count() const { return std::ssize(offsets) - 1; }
};

class LineReader {
 public:
  // "-" is standard input.
  explicit LineReader(const std::string& path);

  // As messages show it.
  const std::string& name() const { return name_; }
  // 0 for a pipe.
  int64_t size() const { return S_ISREG(opened_.st_mode) ? opened_.st_size : 0; }
  int64_t lines_read() const { return lines_; }
  bool is_same_file(const std::string& path) const;

  // Replaces `lines` by the next ones, which are none at the end. The blocks depend on the text alone.
  void read(int64_t most_lines, Lines& lines);

 private:
  bool append_line(Lines& lines);
  bool refill();
  [[noreturn]] void fail_to_read() const;
  [[noreturn]] void refuse_line(std::string_view problem) const;

  std::string name_;
  std::unique_ptr<FILE, int (*)(FILE*)> file_;
  struct stat opened_ {};
  std::vector<char> buffer_;
  std::string_view unread_;
  int64_t lines_ = 0;
};

}  // namespace serrate::cli
