#include "dossier/sources.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>

#include "dossier/bundle.h"
#include "dossier/folders.h"
#include "dossier/logs.h"
#include "dossier/state_record.h"
#include "ncclguard/format/state.h"

namespace ncclguard::dossier {
namespace {

namespace fs = std::filesystem;

constexpr int kDeepestFolder = 12;
constexpr size_t kPieceSize = 1 << 16;

bool is_log_name(const fs::path& path) {
  const std::string name = path.filename();
  const std::string ending = path.extension();
  return name != format::kSummaryFile && (ending == ".log" || ending == ".out" || ending == ".err" ||
                                          ending == ".txt" || name == "stderr" || name == "stdout");
}

// Empty for a pipe, whose bytes can be read only once.
std::string first_bytes(int descriptor) {
  std::string start(format::state::kOpening.size(), '\0');
  start.resize(static_cast<size_t>(std::max<ssize_t>(pread(descriptor, start.data(), start.size(), 0), 0)));
  return start;
}

bool is_journal(std::string_view start) {
  return start.starts_with({reinterpret_cast<const char*>(&format::kMagic), sizeof format::kMagic});
}

bool is_no_log(std::string_view start) {
  return is_journal(start) || start == format::state::kOpening || start.starts_with(kBundleMagic);
}

}  // namespace

void Sources::add(const std::string& path) {
  if (path == "-") return add_log(STDIN_FILENO, "standard input", true);
  std::error_code error;
  if (!fs::is_directory(path, error)) return add_file(path, true);
  const size_t before = items.size() + logged.size() + gaps.size();
  add_folder(path, 0);
  if (items.size() + logged.size() + gaps.size() == before) gaps.push_back({path, "it holds no dossier"});
}

void Sources::add_folder(const std::string& folder, int depth) {
  std::error_code error;
  std::vector<fs::directory_entry> entries;
  for (fs::directory_iterator each(folder, error); !error && each != fs::directory_iterator(); each.increment(error)) {
    entries.push_back(*each);
  }
  if (error) gaps.push_back({folder, error.message()});
  std::sort(entries.begin(), entries.end());
  Item item;
  for (const fs::directory_entry& entry : entries) {
    const std::string name = entry.path().filename();
    if (name.starts_with('.')) continue;
    if (entry.is_directory(error)) {
      // Links are followed only at the top, where someone may have gathered the nodes' folders.
      if (depth < kDeepestFolder && (depth == 0 || !entry.is_symlink(error))) add_folder(entry.path(), depth + 1);
    } else if (name == format::kJournalFile) {
      item.path = entry.path();
      item.journal = file_bytes(item.path);
    } else if (name == format::kStateFile) {
      item.state_path = entry.path();
      item.state = file_bytes(item.state_path);
    } else if (is_log_name(entry.path()) && entry.is_regular_file(error)) {
      add_file(entry.path(), false);
    }
  }
  if (item.state) add_local_journal(folder);
  if (item.journal || item.state) items.push_back(std::move(item));
}

// The journal of a process whose dossier folder is on a network stays on its node, under the same two names.
void Sources::add_local_journal(const std::string& folder) {
  static const std::string local = local_folder();
  if (local.empty()) return;
  std::error_code error;
  const fs::path own = (fs::absolute(folder, error) / "").lexically_normal().parent_path();
  const fs::path journal = local / own.parent_path().filename() / own.filename() / format::kJournalFile;
  if (journal.parent_path() != own && fs::exists(journal, error)) items.push_back({journal, file_bytes(journal)});
}

void Sources::add_file(const std::string& path, bool named) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return gaps.push_back({path, std::strerror(errno)});
  const std::string start = first_bytes(descriptor);
  const std::string name = fs::path(path).filename();
  if (is_journal(start) || name == format::kJournalFile) {
    items.push_back({.path = path, .journal = file_bytes(path)});
  } else if (start == format::state::kOpening || name == format::kStateFile) {
    items.push_back({.state = file_bytes(path), .state_path = path});
  } else if (named && start.starts_with(kBundleMagic)) {
    add_bundle(*this, *file_bytes(path), path);
  } else {
    add_log(descriptor, path, named);
  }
  close(descriptor);
}

void Sources::add_log(int descriptor, const std::string& path, bool named) {
  const size_t before = logged.size();
  std::string trouble;
  LogScanner scanner([&](std::string_view record) {
    try {
      logged.push_back(load_state_record(record, path));
      logged_texts.emplace_back(record);
    } catch (const Unreadable& cause) {
      trouble = cause.what();
    }
  });
  std::string piece(kPieceSize, '\0');
  std::string start;
  for (ssize_t got = 0; (got = read(descriptor, piece.data(), piece.size())) != 0;) {
    if (got > 0) {
      start.append(piece, 0, std::min(static_cast<size_t>(got), format::state::kOpening.size() - start.size()));
      scanner.feed({piece.data(), static_cast<size_t>(got)});
    } else if (errno != EINTR) {
      trouble = std::strerror(errno);
      break;
    }
  }
  scanner.finish();
  if (trouble.empty() && scanner.garbled() > 0) trouble = "a state record was changed, or is mixed with other output";
  if (trouble.empty() && named && logged.size() == before)
    trouble = is_no_log(start)
                  ? "only a plain log is read from a stream: name a bundle, journal or state file by its path"
                  : "not a dossier, nor a log with a line of ncclguard's";
  if (!trouble.empty()) gaps.push_back({path, trouble});
}

}  // namespace ncclguard::dossier
