// Finds the journals and state records in what the user named.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <unordered_set>
#include <vector>

#include "dossier/bytes.h"
#include "dossier/copies.h"
#include "dossier/dossier.h"
#include "dossier/spool.h"
#include "dossier/unpacker.h"

namespace ncclguard::dossier {

class Sources {
 public:
  struct Item {
    std::string path;
    std::shared_ptr<Bytes> journal;
    std::shared_ptr<Bytes> state;  // null, or read if the journal is damaged or not up to date
    std::string state_path;
  };
  struct Logged {
    Process process;     // from all its records
    std::string newest;  // the text of the newest one
  };
  std::vector<Item> items;            // one for each journal
  std::map<Identity, Logged> logged;  // from logs, and from state files that have no journal beside them
  std::vector<Gap> gaps;
  UnpackLimits limits;

  void add(const std::string& path);
  // A journal, a log or an archive of any of these three, compressed or not. What precedes damage or a limit is kept.
  void add_stream(const Pieces& input, const std::string& path, int depth = 0);

 private:
  size_t finds() const { return items.size() + records_ + gaps.size(); }
  void add_folder(const std::string& folder, int depth);
  void add_lone_states();
  void add_local_journal(const std::string& folder);
  void add_file(const std::string& path);
  void add_members(Unpacker& archive, const std::string& path, int depth);
  void add_state_file(Bytes& bytes, const std::string& path, int depth);
  void add_log(const Pieces& text, const std::string& path);
  void add_record(std::string_view text, const std::string& path);
  void keep(Logged record);

  Spool spool_;
  std::vector<Item> lone_states_;  // of the folders so far: those without a journal, still to be read
  size_t records_ = 0;
  std::unordered_set<size_t> recent_records_;  // hashes, so that a record that repeats is parsed once
  uint64_t searched_bytes_ = 0;                // of files whose names do not say that they are logs
};

}  // namespace ncclguard::dossier
