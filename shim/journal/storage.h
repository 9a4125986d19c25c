// Where the dossier lives. Signal-safe.
#pragma once

#include <string_view>

#include "journal/folder.h"

namespace ncclguard::journal {

enum class Reach { kLocal, kNetwork, kSilent, kFailed, kUnset };
struct Probe {
  Reach reach = Reach::kSilent;
  int error = 0;
};

// Works out NCCLGUARD_DIR or its default, touching no file.
void choose_root();

// Looks at that folder, and may never return if it is on a network.
Probe probe_chosen_root();

// Makes the local folder, named after journal::process(), and warns once about whatever it had to do without. With
// `live` the journal moves into it; otherwise it stays in memory until it is copied.
void open_storage(Probe chosen, bool live);

const Folder& local_folder();

// The folder under NCCLGUARD_DIR, where that is not the local folder; else null. Only `create_mirror` makes it.
const Folder* mirror_folder();
bool create_mirror();

// Whether the local folder's journal file is the mapping itself.
bool journal_in_place();

// Gives up a file that no longer takes writes, for an empty journal in memory. False if another thread has done so.
bool abandon_file();

// As options::warn, but of a job's ranks on one node only one says it.
void warn_once_per_node(std::string_view message);

// As that, and only for the process's first trouble with its files.
void warn_about_storage(std::string_view message);

}  // namespace ncclguard::journal
