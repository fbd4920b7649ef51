#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "linear/tuning_files.hpp"

using namespace harness;
using namespace linear_tests;

namespace {

const Backend kCpu{"cpu"};

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  return text.replace(text.find(from), from.size(), to);
}

// The text of a file that held `existing`, after a context that had loaded `loaded` saved to it.
std::string merged(const std::string& loaded, const std::string& existing) {
  const Folder folder;
  const OwnContext own(kCpu);
  must(serrate_tuning_load(own.context, folder.write("in", loaded).c_str()));
  must(serrate_tuning_save(own.context, folder.write("out", existing).c_str()));
  return folder.read("out");
}

// Saves in a child process whose files cannot grow past `room` bytes, and returns its status as waitpid() gives it.
// `at_the_limit` handles the signal of the write that finds no room.
int save_with_room(const OwnContext& own, const std::string& path, size_t room, void (*at_the_limit)(int)) {
  const pid_t child = fork();
  if (child == 0) {
    const rlimit limit{room, room};
    std::signal(SIGXFSZ, at_the_limit);
    setrlimit(RLIMIT_FSIZE, &limit);
    _exit(fails_with(serrate_tuning_save(own.context, path.c_str()), SERRATE_ERROR_FILE, "cannot write " + path) ? 0
                                                                                                                 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

}  // namespace

TEST_SUITE("linear/tuning_file") {
  TEST_CASE("version 1 is read and written back unchanged") {
    const std::string text =
        kHeader + entry(1, "kernel=wgmma rows=128 columns=256 cluster=2 lead=0 microseconds=97.25 time=5") +
        entry(2,
              "kernel=cublaslt algorithm=21 tile=20 split_k=1 reduction=0 swizzle=0 custom=0 stages=15 "
              "inner_shape=0 cluster_shape=0 time=6");
    CHECK(merged(text, "") == text);
    CHECK(merged("", "") == kHeader);
  }

  TEST_CASE("other cards, versions, fields and kernels are kept") {
    const std::string others[] = {entry(1, "kernel=default time=1", "B"), replaced(entry(1), "130100", "140000"),
                                  replaced(entry(1), " ->", " sparsity=2:4 ->"),
                                  entry(2, "kernel=future mood=\"a b\" time=1")};
    const std::string text = merged(kHeader + entry(1), kHeader + others[0] + others[1] + others[2] + others[3]);
    CHECK(text.find(entry(1)) != text.npos);
    for (const std::string& line : others) CHECK(text.find(line) != text.npos);
  }

  TEST_CASE("the later entry wins, whichever side has it and however its fields are ordered") {
    const std::string early = kHeader + replaced(entry(1, "kernel=mma time=9"), "m=64 k=128", "k=128 m=64");
    const std::string late = kHeader + entry(1, "kernel=few_rows time=10");
    CHECK(merged(early, late) == late);
    CHECK(merged(late, early) == late);
    CHECK(merged(late + early, "") == late);
  }

  TEST_CASE("a file may have been through an editor") {
    const std::string line = replaced(replaced(entry(1), " m=", "\t  m="), "\n", " ");
    CHECK(merged("\xEF\xBB\xBFserrate-tuning 1\r\n\r\n# A note\r\n  " + line, "") == kHeader + entry(1));
  }

  TEST_CASE("a damaged file names its line, is left as it is, and adds nothing") {
    const std::string start = kHeader + entry(1);
    const std::pair<std::string, std::string> cases[] = {
        {"m,k,n\n", "line 1: it starts with \"m,k,n\""},
        {"serrate-tuning 2\n", "line 1: the format's version is \"2\""},
        {std::string("\x7f"
                     "ELF\0\1",
                     6),
         "line 1: it starts with \"?ELF??\""},
        {start + entry(2).substr(0, 39), "line 3: there is no \"->\""},
        {start + entry(2).substr(0, 12), "line 3: the value of device has no closing quote"},
        {start + "\n" + entry(2, "kernel=mma"), "line 4: the field \"time\" is missing"},
        {start + entry(2, "time=1"), "line 3: the field \"kernel\" is missing"},
        {start + entry(2, "kernel= time=1"), "line 3: kernel has no value"},
        {start + entry(2, "kernel=a kernel=b time=1"), "line 3: the field \"kernel\" comes twice"},
        {start + entry(2, "kernel=mma fast time=1"), "line 3: found \"fast time=1\" where name=value belongs"},
        {start + entry(-2), "line 3: n is \"-2\"; it must be a whole number"},
        {start + replaced(entry(2), "k=128", "k=99999999999999999999"), "line 3: k is"}};
    for (const auto& [text, message] : cases) {
      const Folder folder;
      const OwnContext own(kCpu);
      const std::string path = folder.write("damaged", text);
      CHECK(fails_with(serrate_tuning_load(own.context, path.c_str()), SERRATE_ERROR_FILE, path + ", " + message));
      CHECK(fails_with(serrate_tuning_save(own.context, path.c_str()), SERRATE_ERROR_FILE, path + ", " + message));
      CHECK(folder.read("damaged") == text);
      must(serrate_tuning_save(own.context, folder.path("new").c_str()));
      CHECK(folder.read("new") == kHeader);
    }
  }

  TEST_CASE("any change to one byte is refused, or survives a save") {
    const Folder folder;
    Random random(1);
    for (int round = 0; round < 200; ++round) {
      std::string text = kHeader + entry(1);
      text[random.integer(0, std::ssize(text) - 1)] = random.pick({'\0', '"', ' ', '=', '\n', '#', '-', '\xff', '7'});
      const OwnContext own(kCpu);
      const Outcome outcome = serrate_tuning_load(own.context, folder.write("in", text).c_str());
      if (outcome.code != SERRATE_OK) {
        CHECK(fails_with(outcome, SERRATE_ERROR_FILE, "line"));
      } else {
        const std::string saved = merged(text, "");
        CHECK(merged(saved, saved) == saved);
      }
    }
  }

  // A step that took time in the square of a file's size would need 10^11 comparisons, and outlast the suite's limit.
  TEST_CASE("many fields, and many lines for one product, take time in proportion") {
    constexpr int kCount = 1'000'000;
    std::string fields, repeats;
    for (int i = 0; i < kCount; ++i) fields += " f" + std::to_string(1'000'000 + i) + "=1";
    const std::string wide = kHeader + replaced(entry(1, "kernel=mma" + fields + " time=200"), " ->", fields + " ->");
    CHECK(bool{merged(wide, "") == wide});
    const std::string first = kHeader + entry(1, "kernel=mma" + fields + " time=200");
    for (int i = 0; i < kCount / 5; ++i) repeats += entry(1);
    CHECK(bool{merged(first + repeats, "") == first});
  }

  TEST_CASE("a damaged file's text and its path stay text, and short") {
    const Folder folder;
    const OwnContext own(kCpu);
    for (const std::string& line :
         {std::string("a\x1b[2J\xe2\x80\xae=1"), std::string(100'000, 'a') + "=", entry(1, "time=\x9b")}) {
      const Outcome outcome = serrate_tuning_load(own.context, folder.write("a\n\x1b[2J", kHeader + line).c_str());
      CHECK(fails_with(outcome, SERRATE_ERROR_FILE, R"(a\n\x1b[2J, line 2: )"));
      CHECK(std::ranges::all_of(outcome.message, [](char letter) { return letter >= ' ' && letter <= '~'; }));
      CHECK(outcome.message.size() < 300);
    }
  }

  TEST_CASE("a file that is rewritten while it is read is an error, and never a mixture") {
    const Folder folder;
    const std::string padding = "#" + std::string(1 << 20, ' ') + "\n";
    const std::string texts[] = {kHeader + entry(1) + padding + entry(2), kHeader + entry(3) + padding + entry(4)};
    const std::string path = folder.write("file", texts[0]);
    const std::jthread writer([&](const std::stop_token& stop) {
      for (int turn = 1; !stop.stop_requested(); ++turn) folder.write("file", texts[turn % 2]);
    });
    for (int errors = 0; errors < 5;) {
      const OwnContext own(kCpu);
      const Outcome outcome = serrate_tuning_load(own.context, path.c_str());
      if (outcome.code != SERRATE_OK) {
        REQUIRE(fails_with(outcome, SERRATE_ERROR_FILE, path));
        errors += outcome.message.ends_with("changed while it was read") ? 1 : 0;
        continue;
      }
      must(serrate_tuning_save(own.context, folder.write("out", "").c_str()));
      const std::string seen = folder.read("out");
      CHECK(((kHeader + entry(1) + entry(2)).starts_with(seen) || (kHeader + entry(3) + entry(4)).starts_with(seen)));
    }
  }

  TEST_CASE("paths that cannot be used are named") {
    const Folder folder;
    const OwnContext own(kCpu);
    CHECK(fails_with(serrate_tuning_load(own.context, folder.path("none").c_str()), SERRATE_ERROR_FILE,
                     "none: there is no such file"));
    CHECK(fails_with(serrate_tuning_save(own.context, folder.path("no/file").c_str()), SERRATE_ERROR_FILE,
                     "no/file: No such file"));
    CHECK(fails_with(serrate_tuning_save(own.context, folder.path("").c_str()), SERRATE_ERROR_FILE,
                     "not a regular file"));
    CHECK(fails_with(serrate_tuning_save(own.context, ""), SERRATE_ERROR_INVALID_ARGUMENT, "path is empty"));
    CHECK(fails_with(serrate_tuning_load(own.context, nullptr), SERRATE_ERROR_INVALID_ARGUMENT, "path is null"));
  }

  TEST_CASE("saving keeps a link and the file's permissions") {
    const Folder folder;
    const OwnContext own(kCpu);
    REQUIRE(chmod(folder.write("real", kHeader).c_str(), 0640) == 0);
    std::filesystem::create_symlink("real", folder.path("link"));
    must(serrate_tuning_load(own.context, folder.write("in", kHeader + entry(1)).c_str()));
    must(serrate_tuning_save(own.context, folder.path("link").c_str()));
    CHECK(folder.read("real") == kHeader + entry(1));
    CHECK(std::filesystem::status(folder.path("real")).permissions() == std::filesystem::perms{0640});
  }

  TEST_CASE("a save that finds the disk full, or is killed at any byte, leaves the old file, and the next one works") {
    const std::string old_text = kHeader + entry(1), new_text = old_text + entry(2);
    const Folder folder;
    const OwnContext own(kCpu);
    must(serrate_tuning_load(own.context, folder.write("in", kHeader + entry(2)).c_str()));
    for (size_t room = 0; room < new_text.size(); room += 7) {
      CAPTURE(room);
      const std::string path = folder.write("file", old_text);
      CHECK(save_with_room(own, path, room, SIG_IGN) == 0);
      CHECK_FALSE(std::filesystem::exists(path + ".partial"));
      CHECK(WTERMSIG(save_with_room(own, path, room, [](int) { raise(SIGKILL); })) == SIGKILL);
      CHECK(folder.read("file") == old_text);
      must(serrate_tuning_save(own.context, path.c_str()));
      CHECK(folder.read("file") == new_text);
      CHECK_FALSE(std::filesystem::exists(path + ".partial"));
    }
  }

  // Each writer opens the lock file itself, so threads contend for it just as processes do.
  TEST_CASE("writers at once lose nothing") {
    constexpr int kWriters = 6, kEach = 5;
    const Folder folder;
    std::vector<std::thread> writers;
    for (int writer = 0; writer < kWriters; ++writer) {
      writers.emplace_back([&, writer] {
        for (int n = writer * kEach; n < (writer + 1) * kEach; ++n) {
          const OwnContext own(kCpu);
          CHECK(
              succeeds(serrate_tuning_load(own.context, folder.write(std::to_string(n), kHeader + entry(n)).c_str())));
          CHECK(succeeds(serrate_tuning_save(own.context, folder.path("shared").c_str())));
        }
      });
    }
    for (std::thread& writer : writers) writer.join();
    for (int n = 0; n < kWriters * kEach; ++n) CHECK(folder.read("shared").find(entry(n)) != std::string::npos);
  }
}
