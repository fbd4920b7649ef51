// A line on standard error that is drawn over and over, if that is a terminal.
#pragma once

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <mutex>

namespace serrate::cli {

class Progress {
 public:
  // Without a total there is no bar, only the count.
  explicit Progress(int64_t total_bytes) : total_bytes_(total_bytes) { draw(); }
  ~Progress() {
    if (is_shown_) std::fputc('\n', stderr);
  }

  void add(int64_t lines, int64_t bytes) {
    const std::lock_guard lock(mutex_);
    lines_ += lines;
    bytes_ += bytes;
    draw();
  }

 private:
  void draw() const {
    if (!is_shown_) return;
    constexpr int kWidth = 20;
    const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
    std::string line = fmt::format("{} lines", lines_);
    if (lines_ > 0) line += fmt::format(", {:.0f} a second", static_cast<double>(lines_) / seconds);
    if (total_bytes_ > 0) {
      const double share = std::min(static_cast<double>(bytes_) / static_cast<double>(total_bytes_), 1.0);
      line = fmt::format("[{:{}}] {:3}% {}", std::string(static_cast<size_t>(share * kWidth), '#'), kWidth,
                         static_cast<int>(share * 100), line);
      const auto left = static_cast<int64_t>(share > 0 ? seconds / share - seconds : 0);
      if (left > 0) line += fmt::format(", {}:{:02} left", left / 60, left % 60);
    }
    std::fprintf(stderr, "\r%s\x1b[K", line.c_str());
  }

  bool is_shown_ = isatty(STDERR_FILENO) != 0;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  int64_t total_bytes_, bytes_ = 0, lines_ = 0;
  std::mutex mutex_;
};

}  // namespace serrate::cli
