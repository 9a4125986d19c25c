// Finds the journals and state records in what the user named.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "dossier/bytes.h"
#include "dossier/dossier.h"

namespace ncclguard::dossier {

struct Sources {
  struct Item {
    std::string path;
    std::shared_ptr<Bytes> journal;  // either may be null
    std::shared_ptr<Bytes> state;    // read only if the journal is not there, damaged or not up to date
    std::string state_path;
  };
  std::vector<Item> items;                // one for each process's folder
  std::vector<Process> logged;            // from logs
  std::vector<std::string> logged_texts;  // the rest of the line from which each was loaded
  std::vector<Gap> gaps;

  void add(const std::string& path);

 private:
  void add_folder(const std::string& folder, int depth);
  void add_file(const std::string& path, bool named);
  void add_log(int descriptor, const std::string& path, bool named);
  void add_local_journal(const std::string& folder);
};

}  // namespace ncclguard::dossier
