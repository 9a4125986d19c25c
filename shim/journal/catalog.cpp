#include "journal/catalog.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "journal/naming.h"
#include "journal/reclaim.h"
#include "ncclguard/fnv1a.h"

namespace ncclguard::journal {
namespace {

// Where there are more, those not seen wait until some have been removed.
constexpr size_t kMostEntries = 1 << 18;

// Even a process in a hurry looks at this many folders. A root with no more needs no index.
constexpr size_t kFewestLooks = 128;

// A user may delete a core dump from its folder, and the index must not go on counting it.
constexpr uint64_t kLargestSettled = 4 << 20;

std::pair<uint64_t, uint64_t> key_of(const Entry& entry) { return {entry.job_hash, entry.name_hash}; }

Entry entry_for(std::string_view job, std::string_view name) {
  Entry entry{.job_hash = fnv1a(job), .name_hash = fnv1a(name)};
  safe::Writer(entry.job) << job;
  safe::Writer(entry.name) << name;
  return entry;
}

// The index is a file, and may hold anything.
bool is_sound(const Entry& entry) {
  const auto is_name = [](std::span<const char> field, uint64_t hash) {
    const std::string_view name(field.data(), strnlen(field.data(), field.size()));
    return name.size() < field.size() && name.find('/') == std::string_view::npos && fnv1a(name) == hash;
  };
  return is_name(entry.job, entry.job_hash) && is_name(entry.name, entry.name_hash);
}

}  // namespace

Catalog::Catalog(const safe::Fd& root, const Folder& own, const Pace& pace, const Limit& limit)
    : root_(root), own_(own), pace_(pace), limit_(limit), found_(kMostEntries) {
  index_name_ << ".index-" << geteuid() << '-' << sizeof(Entry);
  load();
  root_bytes_ = disk_bytes(root, ".");
  expect_contents_of(root);
  Listing jobs(root, ".");
  while (const char* job = jobs.next()) {
    if (*job != '.' && std::strlen(job) + 1 < sizeof(Entry::job)) add_job(job);
  }
}

void Catalog::load() {
  const safe::Fd file = safe::open_at(root_.get(), index_name_.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
  struct stat status {};
  if (!file || fstat(file.get(), &status) != 0 || status.st_uid != geteuid()) return;
  const std::span<Entry> room =
      index_.emplace(std::min(static_cast<size_t>(status.st_size) / sizeof(Entry), kMostEntries)).slots();
  const size_t bytes = safe::read_at(file, {reinterpret_cast<char*>(room.data()), room.size_bytes()}).size();
  known_ = room.first(bytes / sizeof(Entry));
  if (!std::ranges::all_of(known_, is_sound) || !std::ranges::is_sorted(known_, {}, key_of)) known_ = {};
}

bool Catalog::is_large() const { return !complete_ || count_ > kFewestLooks; }

uint64_t Catalog::root_bytes() const { return root_bytes_ + (is_large() ? entries().size_bytes() : 0); }

void Catalog::save() {
  const auto gone = std::ranges::remove_if(entries(), [](const Entry& entry) { return entry.job[0] == '\0'; });
  count_ -= gone.size();
  if (!is_large()) {
    unlinkat(root_.get(), index_name_.c_str(), 0);
    return;
  }
  std::ranges::sort(entries(), {}, key_of);
  replace_file(root_, index_name_.c_str(), {reinterpret_cast<const char*>(entries().data()), entries().size_bytes()});
}

bool Catalog::is_due(const Entry& entry) const {
  if (entry.settled == 0) return true;
  return (entry.job_hash + entry.name_hash + turn_) % (known_.size() / kFewestLooks + 1) == 0 && !pace_.hurried();
}

// A folder's count of links tells how many folders it holds, on most file systems.
void Catalog::expect_contents_of(const safe::Fd& folder) {
  struct stat status {};
  fstat(folder.get(), &status);
  expected_ = std::max<uint64_t>(expected_, status.st_nlink);
}

// A large root is not walked again as a clean run ends, so some room is left for that run.
uint64_t Catalog::allowed(uint64_t taken) const {
  constexpr uint64_t kHeadroomShare = 64;
  const uint64_t limit = limit_.given(taken);
  return is_large() ? limit - limit / kHeadroomShare : limit;
}

bool Catalog::seems_over_limit() const {
  const uint64_t bytes =
      root_bytes() + bytes_ + (expected_ > count_ && count_ > 0 ? (expected_ - count_) * (bytes_ / count_) : 0);
  return bytes > allowed(bytes);
}

// A root that is over its limit is worth a longer wait.
bool Catalog::may_look() {
  return !pace_.out_of_time() && (++looks_ <= 2 * kFewestLooks || !pace_.hurried() || seems_over_limit());
}

void Catalog::add(const Entry& entry) {
  if (count_ == found_.slots().size()) return;
  const bool begins_job = count_ == 0 || entries().back().job_hash != entry.job_hash;
  found_.slots()[count_++] = entry;
  bytes_ += (entry.dossier.live == 0 ? entry.dossier.bytes : 0) + (begins_job ? entry.job_bytes : 0);
}

void Catalog::add_job(const char* job) {
  const std::span<const Entry> known = std::ranges::equal_range(known_, fnv1a(job), {}, &Entry::job_hash);
  const bool due = known.empty() || std::ranges::any_of(known, [&](const Entry& entry) { return is_due(entry); });
  if ((own_.created() && job == own_.job()) || (due && may_look())) return list_job(job, known);
  for (const Entry& entry : known) add(entry);
  if (known.empty()) complete_ = false;
}

void Catalog::list_job(const char* job, std::span<const Entry> known) {
  Listing names(root_, job);
  expect_contents_of(names.folder());
  const size_t first = count_;
  uint64_t job_bytes = disk_bytes(names.folder(), ".");
  bool whole = true;
  while (const char* name = names.next()) {
    if (std::string_view(name).starts_with(kWarningMarker)) job_bytes += disk_bytes(names.folder(), name);
    if (!is_process_name(name) || std::strlen(name) + 1 >= sizeof(Entry::name)) continue;
    Entry entry = entry_for(job, name);
    const auto before = std::ranges::lower_bound(known, entry.name_hash, {}, &Entry::name_hash);
    const bool is_known = before != known.end() && before->name_hash == entry.name_hash;
    if (!own_.is(job, name) && ((is_known && !is_due(*before)) || !may_look())) {
      if (is_known) add(*before);
      whole = whole && is_known;
      continue;
    }
    std::optional<Dossier> dossier = survey(names.folder(), job, name);
    if (dossier && dossier->live == 0 && dossier->untrimmed != 0 && !own_.is(job, name)) {
      trim_journal(names.folder(), name);
      dossier = survey(names.folder(), job, name);
    }
    if (!dossier) continue;
    entry.dossier = *dossier;
    entry.settled =
        dossier->live == 0 && dossier->untrimmed == 0 && dossier->bytes <= kLargestSettled && !own_.is(job, name);
    add(entry);
  }
  if (!whole || count_ == first) {
    Entry folder = entry_for(job, "");
    folder.settled = whole;
    add(folder);
  }
  if (count_ > first) bytes_ += job_bytes - entries()[first].job_bytes;
  for (Entry& entry : entries().subspan(first)) entry.job_bytes = job_bytes;
  complete_ = complete_ && whole;
}

}  // namespace ncclguard::journal
