#include "dossier/sources.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fnmatch.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <utility>

#include "dossier/folders.h"
#include "dossier/logs.h"
#include "dossier/parallel.h"
#include "dossier/state_record.h"

namespace ncclguard::dossier {
namespace {

namespace fs = std::filesystem;

constexpr int kDeepestFolder = 12;
constexpr int kDeepestArchive = 4;
constexpr size_t kMostRecentRecords = 1 << 16;
// A folder may also hold checkpoints and data sets. This bounds the time spent on files that may be no logs.
constexpr uint64_t kMostSearchedBytes = 64 << 20;
constexpr uint64_t kSmallestCharge = 16 << 10;

bool is_log_name(const std::string& name) {
  const std::string padded = "." + name + ".";
  return fnmatch("*[!a-z]@(log|logs|out|err|txt|stdout|stderr)[!a-z]*", padded.c_str(), FNM_EXTMATCH | FNM_CASEFOLD) ==
         0;
}

// The shim's other files. Its locks and unfinished drafts are hidden ones.
bool holds_no_records(std::string_view name) {
  return name.starts_with('.') || name == format::kSummaryFile || name == format::kCoreDumpFile;
}

bool is_journal(std::string_view start) {
  return start.starts_with({reinterpret_cast<const char*>(&format::kMagic), sizeof format::kMagic});
}

// The rest of a member, after a piece that was looked at.
Pieces starting_with(std::string_view first, Unpacker& rest) {
  return [first, &rest]() mutable { return first.empty() ? rest.read() : std::exchange(first, {}); };
}

// A log that was truncated under its writer begins with zeros, and so would pass for an empty tar.
Pieces without_leading_zeros(Unpacker& contents) {
  for (std::string_view piece; !(piece = contents.read()).empty();) {
    const size_t zeros = piece.find_first_not_of('\0');
    if (zeros != std::string_view::npos) return starting_with(piece.substr(zeros - zeros % sizeof(char16_t)), contents);
  }
  return [] { return std::string_view(); };
}

}  // namespace

void Sources::add(const std::string& path) {
  const size_t before = finds();
  const std::string name = path == "-" ? "standard input" : path;
  std::error_code error;
  if (path == "-") {
    add_stream(pieces_of(STDIN_FILENO), name);
  } else if (fs::is_directory(path, error)) {
    add_folder(path, 0);
    add_lone_states();
  } else {
    add_file(path);
  }
  if (finds() == before) gaps.push_back({name, "it holds no dossier, nor a log with a state record of ncclguard's"});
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
  std::vector<std::string> skipped;
  for (const fs::directory_entry& entry : entries) {
    const std::string name = entry.path().filename();
    if (holds_no_records(name)) continue;
    if (entry.is_directory(error)) {
      // Links are followed only at the top, where someone may have gathered the nodes' folders.
      if (depth < kDeepestFolder && (depth == 0 || !entry.is_symlink(error))) add_folder(entry.path(), depth + 1);
    } else if (name == format::kJournalFile) {
      item.path = entry.path();
      item.journal = file_bytes(item.path);
    } else if (name == format::kStateFile) {
      item.state_path = entry.path();
      item.state = file_bytes(item.state_path);
    } else if (entry.is_regular_file(error)) {
      const uint64_t charge = is_log_name(name) ? 0 : std::max<uint64_t>(entry.file_size(error), kSmallestCharge);
      if (charge > kMostSearchedBytes - searched_bytes_) {
        skipped.push_back(entry.path());
        continue;
      }
      searched_bytes_ += charge;
      add_file(entry.path());
    }
  }
  if (!skipped.empty()) {
    const std::string more = skipped.size() > 1 ? fmt::format(" with {} more beside it", skipped.size() - 1) : "";
    gaps.push_back({skipped.front(), "skipped" + more + ", as too much to search; if it is a log, name it"});
  }
  if (item.state) add_local_journal(folder);
  if (item.journal) return items.push_back(std::move(item));
  if (item.state) lone_states_.push_back(std::move(item));
}

void Sources::add_lone_states() {
  const std::vector<Item> files = std::exchange(lone_states_, {});
  std::vector<Sources> parts(files.size());
  for_each_file(files.size(),
                [&](size_t index) { parts[index].add_state_file(*files[index].state, files[index].state_path, 0); });
  for (Sources& part : parts) {
    records_ += part.records_;
    std::ranges::move(part.items, std::back_inserter(items));
    std::ranges::move(part.gaps, std::back_inserter(gaps));
    for (auto& [identity, record] : std::exchange(part.logged, {})) keep(std::move(record));
  }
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

void Sources::add_file(const std::string& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return gaps.push_back({path, std::strerror(errno)});
  // A journal is read where it lies. This fails on a pipe, which is then read as any other stream.
  char start[sizeof format::kMagic] = {};
  if (pread(descriptor, start, sizeof start, 0) >= 0 &&
      (is_journal({start, sizeof start}) || fs::path(path).filename() == format::kJournalFile)) {
    items.push_back({path, file_bytes(path)});
  } else {
    add_stream(pieces_of(descriptor), path);
  }
  close(descriptor);
}

void Sources::add_stream(const Pieces& input, const std::string& path, int depth) try {
  if (depth > kDeepestArchive) throw Unreadable("it lies inside too many archives");
  Unpacker file(input, Unpacker::Layer::kCompression, limits);
  if (!file.next()) return;
  Unpacker contents(without_leading_zeros(file), Unpacker::Layer::kArchive, limits);
  if (!contents.next()) return;
  if (contents.packed()) return add_members(contents, path, depth);
  const std::string_view first = contents.read();
  const Pieces whole = starting_with(first, contents);
  if (!is_journal(first)) return add_log(whole, path);
  items.push_back({path, spool_.keep([&](uint64_t&) { return whole(); }, 0, limits)});
} catch (const Unreadable& cause) {
  gaps.push_back({path, cause.what()});
}

void Sources::add_members(Unpacker& archive, const std::string& path, int depth) {
  std::map<fs::path, Item> folders;
  try {
    do {
      const fs::path member = path + "/" + archive.name();
      const std::string name = member.filename();
      if (name == format::kJournalFile || name == format::kStateFile) {
        auto bytes =
            spool_.keep([&](uint64_t& offset) { return archive.read_block(offset); }, archive.declared_size(), limits);
        Item& item = folders[member.parent_path()];
        (name == format::kJournalFile ? item.journal : item.state) = std::move(bytes);
        (name == format::kJournalFile ? item.path : item.state_path) = member;
      } else if (!holds_no_records(name)) {
        add_stream([&] { return archive.read(); }, member, depth + 1);
      }
    } while (archive.next());
  } catch (const Unreadable& cause) {
    gaps.push_back({path, cause.what()});
  }
  for (auto& [folder, item] : folders) {
    if (item.journal) {
      items.push_back(std::move(item));
    } else {
      add_state_file(*item.state, item.state_path, depth + 1);
    }
  }
}

// Without a journal beside it, it may be several that someone has joined.
void Sources::add_state_file(Bytes& bytes, const std::string& path, int depth) {
  const size_t before = finds();
  add_stream(pieces_of(bytes), path, depth);
  bytes.rest();
  if (finds() == before) gaps.push_back({path, "it holds no whole state record"});
}

void Sources::add_log(const Pieces& text, const std::string& path) {
  std::string trouble;
  const size_t garbled = scan_log(text, [&](std::string_view record) {
    try {
      add_record(record, path);
    } catch (const Unreadable& cause) {
      trouble = cause.what();
    }
  });
  if (trouble.empty() && garbled > 0) trouble = "a state record was changed, or is mixed with other output";
  if (!trouble.empty()) gaps.push_back({path, trouble});
}

// Keeps one entry for each process, so that memory does not grow with a log's length.
void Sources::add_record(std::string_view text, const std::string& path) {
  ++records_;
  const size_t hash = std::hash<std::string_view>()(text);
  if (recent_records_.contains(hash)) return;
  Process process = load_state_record(text, path);
  if (recent_records_.size() == kMostRecentRecords) recent_records_.clear();
  recent_records_.insert(hash);
  keep({std::move(process), std::string(text)});
}

void Sources::keep(Logged record) {
  const auto [entry, added] = logged.try_emplace(identity(record.process));
  Logged& known = entry->second;
  if (record.process.last_seen() >= known.process.last_seen()) known.newest = std::move(record.newest);
  if (!added) return merge(known.process, std::move(record.process));
  known.process = std::move(record.process);
}

}  // namespace ncclguard::dossier
