// Where the dossier lives. Signal-safe.
#pragma once

#include <string_view>

#include "journal/folder.h"
#include "journal/pace.h"
#include "journal/snapshot.h"
#include "safe/system.h"

namespace ncclguard::journal {

enum class Reach { kLocal, kNetwork, kSilent, kFailed, kUnset };
struct FolderTest {
  Reach reach = Reach::kSilent;
  int error = 0;
};

// NCCLGUARD_DIR or its default, NCCLGUARD_LOCAL_DIR, TMPDIR and /tmp.
enum class FolderChoice { kChosen, kLocalDir, kTmpdir, kTmp };
inline constexpr size_t kFolderChoices = 4;
inline constexpr uint64_t kProbePatience = 5 * safe::kSecond;

// Works out their paths, touching no file.
void choose_roots();

// Looks at one, and may never return if it is on a network.
FolderTest probe(FolderChoice place);

// Makes the local folder, named after journal::process(), and warns once about whatever it had to do without. With
// `live` the journal moves into it if a disk can spare the room; otherwise it stays in memory and is copied. `ask` is
// `probe` with a limit of kProbePatience, and is called at most once for each place.
void open_storage(FolderTest (*ask)(FolderChoice), bool live);

const Folder& local_folder();

// The folder under NCCLGUARD_DIR, where that is not the local folder; else null. Only `create_mirror` makes it.
const Folder* mirror_folder();
bool create_mirror();

bool mirror_is_remote();

// Says whether the mirror took its files.
void note_mirror_written(bool written);

// The one of the two folders to send the user to. It may not have been created.
const Folder& folder_to_read();

// NCCLGUARD_KEEP.
Limit keep_limit();

// Replaces the local folder's journal by a copy, which has no unused room. On a full disk that room pays for the copy.
// A journal that had no file is cut to what the disk can spare.
bool replace_by_copy(Extent extent);

// Gives back the journal's unused room before an exec, and reserves it again after one that failed.
void release_room_for_exec();
void reserve_room_again();

// Whether the local folder's journal file is the mapping itself.
bool journal_in_place();

// Gives up a file that no longer takes writes, for an empty journal in memory. False if another thread has done so.
bool abandon_file();

// As options::warn, but of a job's ranks on one node only one says it.
void warn_once_per_node(std::string_view message);

// As that, and only for the process's first trouble with its files.
void warn_about_storage(std::string_view message);

}  // namespace ncclguard::journal
