// Every dossier of this user's under a root. Signal-safe.
//
// Looking into thousands of folders takes longer than a short job lives. So a large root keeps an index of what was
// found, and each process looks only at what is new or may have changed, and at a share of the rest.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "journal/folder.h"
#include "journal/pace.h"
#include "journal/survey.h"
#include "safe/arena.h"

namespace ncclguard::journal {

struct Entry {
  uint64_t job_hash;
  uint64_t name_hash;
  Dossier dossier;
  uint64_t job_bytes;  // of the job's folder itself
  uint8_t settled;     // it need not be looked at every time
  char job[96];
  char name[128];  // empty in an entry that stands for the job's folder alone

  bool is_dossier() const { return name[0] != '\0'; }
};

class Catalog {
 public:
  // Trims the ended journals that it meets.
  Catalog(const safe::Fd& root, const Folder& own, const Pace& pace, const Limit& limit);

  std::span<Entry> entries() const { return found_.slots().first(count_); }
  bool complete() const { return complete_; }
  bool is_large() const;
  uint64_t allowed(uint64_t taken) const;
  bool seems_over_limit() const;
  uint64_t root_bytes() const;  // of the root itself and its index

  static void forget(Entry& entry) { entry.job[0] = '\0'; }

  // Writes the index, less the entries that were forgotten, and reorders the entries.
  void save();

 private:
  void load();
  void add_job(const char* job);
  void list_job(const char* job, std::span<const Entry> known);
  void add(const Entry& entry);
  bool is_due(const Entry& entry) const;
  bool may_look();
  void expect_contents_of(const safe::Fd& folder);

  const safe::Fd& root_;
  const Folder& own_;
  const Pace& pace_;
  const Limit& limit_;
  safe::Buffer<32> index_name_;
  std::optional<safe::Arena<Entry>> index_;
  safe::Arena<Entry> found_;
  std::span<Entry> known_;
  size_t count_ = 0;
  uint64_t expected_ = 0;  // entries
  size_t looks_ = 0;
  uint64_t bytes_ = 0;
  uint64_t root_bytes_ = 0;
  uint64_t turn_ = safe::now() / safe::kMicrosecond;
  bool complete_ = true;
};

}  // namespace ncclguard::journal
