#include "journal/storage.h"

#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>

#include "journal/journal.h"
#include "journal/life_lock.h"
#include "journal/mapping.h"
#include "journal/naming.h"
#include "journal/reclaim.h"
#include "journal/room.h"
#include "ncclguard/file_id.h"
#include "ncclguard/fnv1a.h"
#include "ncclguard/folders.h"
#include "options/environment.h"
#include "options/options.h"
#include "safe/system.h"

namespace ncclguard::journal {
namespace {

using Path = safe::Buffer<settings::kLongestText + 64>;

// NFS, SMB, CIFS, SMB2, Lustre, GPFS, BeeGFS, CephFS, PanFS, WekaFS, AFS (two), 9P, OCFS2, GFS2, OrangeFS and FUSE.
constexpr uint32_t kNetworkTypes[] = {0x6969,     0x517b,     0xff534d42, 0xfe534d42, 0x0bd00bd0, 0x47504653,
                                      0x19830326, 0x00c36400, 0xaad7aaea, 0x18031977, 0x5346414f, 0x6b414653,
                                      0x01021997, 0x7461636f, 0x01161970, 0x20030528, 0x65735546};

// Ranks of one launch start within this time of each other.
constexpr int64_t kLaunchSeconds = 600;

// The error of a disk that has room for a journal, but too little beside it.
constexpr int kLittleRoom = ENOBUFS;

// Fixed at arming: the rank may be learnt later, and both of a process's folders have one name.
constinit safe::Buffer<NAME_MAX> g_job_name;
constinit safe::Buffer<NAME_MAX> g_process_name;

constinit Folder g_chosen;
constinit Folder g_local_dir;
constinit Path g_tmpdir;
constinit Folder g_local;
bool g_mirrored = false;
bool g_mirror_remote = false;
bool g_keep_chosen = false;
std::atomic<bool> g_mirror_written{false};
std::atomic<ino_t> g_journal_inode{0};
std::atomic<bool> g_warned{false};

bool on_network(const safe::Fd& folder) {
  struct statfs system {};
  return fstatfs(folder.get(), &system) == 0 &&
         std::count(std::begin(kNetworkTypes), std::end(kNetworkTypes), static_cast<uint32_t>(system.f_type)) != 0;
}

FolderTest reach_of(const safe::Fd& folder) {
  if (!folder) return {Reach::kFailed, errno};
  return {on_network(folder) ? Reach::kNetwork : Reach::kLocal};
}

bool answers(FolderTest probe) { return probe.reach == Reach::kLocal || probe.reach == Reach::kNetwork; }
bool lets_down(FolderTest probe) { return probe.reach == Reach::kFailed || probe.reach == Reach::kSilent; }

bool create(Folder& folder) { return folder.create(g_job_name.view(), g_process_name.view()); }

bool is_left_room(bool enough) {
  if (!enough) errno = kLittleRoom;
  return enough;
}

// A disk may make a folder and then have no block for a file in it. Without `live`, the files of a crash must fit.
bool has_room(const safe::Fd& root, bool live) {
  constexpr uint64_t kCrashBytes = 128 << 10;
  if (free_room(root) >= (live ? journal_bytes() : kCrashBytes))
    return !live || is_left_room(can_spare(root, journal_bytes()));
  errno = ENOSPC;
  return false;
}

// It gets its name once it is whole. The lock tells pruning that the process lives, and the mapping holds that lock
// after the descriptor is closed.
bool create_journal(const safe::Fd& folder) {
  Replacement journal(folder, format::kJournalFile);
  const safe::Fd& file = journal.file();
  if (!file) return false;
  flock(file.get(), LOCK_SH);
  safe::store(process().locked_file, file_id(file.get()));
  struct stat status {};
  // Other ranks reserve theirs at the same time, so only now is it known what is left.
  if (!safe::reserve(file, journal_bytes()) || !is_left_room(could_spare(folder, journal_bytes()))) return false;
  if (fstat(file.get(), &status) != 0 || !move_to_file(file) || !journal.commit()) return false;
  g_journal_inode = status.st_ino;
  return true;
}

bool try_to_settle(const safe::Fd& root, bool live) {
  if (!has_room(root, live) || !create(g_local)) return false;
  const safe::Fd folder = g_local.open();
  if (!(live ? create_journal(folder) : save_copy(folder, Extent::kWhole, room_for_copy(folder)))) {
    g_local.remove_if_empty();
    return false;
  }
  if (!g_chosen.root().empty() && g_local.root() != g_chosen.root())
    replace_file(folder, folders::kOriginFile, g_chosen.root());
  return true;
}

// Killed processes' room is taken back here, since this one may not live until pruning gets to it. The pause is for
// other ranks that are doing the same, and keeps them from all reserving at one moment again.
bool settle_in(std::string_view root, Folder::Root kind, bool live) {
  constexpr uint64_t kUsualSearch = 10 * safe::kMillisecond;
  constexpr uint64_t kLongestSearch = 250 * safe::kMillisecond;
  constexpr uint64_t kPauseStep = 2 * safe::kMillisecond;
  constexpr uint64_t kPauses = 13;
  g_local.set_root(root, kind);
  const safe::Fd top = g_local.open_root();
  if (!top) return false;
  if (on_network(top)) return try_to_settle(top, live);
  reclaim_room(top, kUsualSearch);
  if (try_to_settle(top, live)) return true;
  if (errno != kLittleRoom && errno != ENOSPC && errno != EDQUOT) return false;
  reclaim_room(top, kLongestSearch);
  safe::sleep_until(safe::deadline_in((1 + process().pid % kPauses) * kPauseStep));
  return try_to_settle(top, live);
}

safe::Fd open_journal() { return safe::open_at(g_local.open().get(), format::kJournalFile, O_WRONLY | O_NOFOLLOW); }

void go_on_in_memory() {
  release_unused_room(open_journal());
  g_journal_inode = 0;
}

const char* temporary_path(FolderChoice place) { return place == FolderChoice::kTmpdir ? g_tmpdir.c_str() : "/tmp"; }

// Somebody else may have taken the usual name. The next ones are numbered, so that processes agree on one folder and
// prune it together. The last cannot be guessed.
bool settle_under(const char* base, bool live) {
  constexpr int kNumberedNames = 16;
  for (int number = 0; number <= kNumberedNames + 1; ++number) {
    Path root;
    root << base << '/' << folders::kTemporaryPrefix << geteuid();
    if (number > 0) root << '-' << safe::hex(number <= kNumberedNames ? number : safe::wall_time());
    if (settle_in(root.view(), Folder::Root::kTemporary, live)) return true;
    if (errno != EPERM && errno != ENOTDIR && errno != ELOOP) break;
  }
  return false;
}

// TMPDIR may itself be on the network.
bool settle_in_temporary(FolderTest (*ask)(FolderChoice), bool live) {
  const char* bases[2]{};
  for (const FolderChoice place : {FolderChoice::kTmpdir, FolderChoice::kTmp}) {
    if (*temporary_path(place) == '\0') continue;
    if (const Reach reach = ask(place).reach; reach == Reach::kNetwork || reach == Reach::kSilent) continue;
    if (settle_under(temporary_path(place), live)) return true;
    bases[place == FolderChoice::kTmp ? 1 : 0] = temporary_path(place);
  }
  if (!live) return false;
  // No disk can spare a journal's room, but one may take copies of what it holds.
  if (!g_mirror_remote && !g_chosen.root().empty() && settle_in(g_chosen.root(), Folder::Root::kChosen, false))
    return true;
  return std::ranges::any_of(bases, [](const char* base) { return base != nullptr && settle_under(base, false); });
}

void explain_fallback(std::string_view root, FolderTest why) {
  safe::Buffer<1024> message;
  if (why.reach == Reach::kSilent) {
    message << root << " does not answer";
  } else if (why.error == kLittleRoom) {
    message << root << " has little room left";
  } else {
    message << "cannot write to " << root << " (" << safe::Error{why.error} << ')';
  }
  if (g_local.created() && g_journal_inode == 0 && g_local.root() == root) {
    message << "; the journal stays in memory, and is copied there";
  } else if (g_local.created()) {
    message << "; dossiers go to " << g_local.root();
  } else {
    message << "; incidents go to stderr alone";
  }
  warn_about_storage(message.view());
}

// The first rank to meet a message leaves its number in a file, and is the one to say it in a rerun too.
bool falls_to_this_rank(std::string_view message) {
  const format::Process& self = process();
  if (safe::load(self.rank) < 0 || !g_local.created()) return true;
  safe::Buffer<32> name;
  name << kWarningMarker << safe::hex(fnv1a(message, fnv1a(text(self.node))));
  const safe::Fd marker =
      safe::open_at(g_local.open_job().get(), name.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW, options::get().file_mode);
  struct stat status {};
  if (!marker || fstat(marker.get(), &status) != 0) return true;
  if (flock(marker.get(), LOCK_EX | LOCK_NB) != 0) return errno != EWOULDBLOCK;

  safe::Buffer<16> rank;
  rank << safe::padded(static_cast<uint64_t>(safe::load(self.rank)), 10);
  char buffer[16];
  const std::string_view speaker = safe::read_at(marker, buffer);
  fstat(marker.get(), &status);
  const bool recent = static_cast<int64_t>(safe::wall_time() / safe::kSecond) - status.st_mtime < kLaunchSeconds;
  if (recent && !speaker.empty() && speaker != rank.view()) return false;
  safe::write_at(marker, rank.view(), 0);
  return true;
}

}  // namespace

void choose_roots() {
  Path root;
  const std::string_view state = options::variable("XDG_STATE_HOME");
  const std::string_view home = options::variable("HOME");
  if (!options::get().dir.empty()) {
    root << options::get().dir;
  } else if (state.starts_with('/')) {
    root << state << "/ncclguard";
  } else if (!home.empty()) {
    root << home << "/.local/state/ncclguard";
  }
  if (root.size() != 0) g_chosen.set_root(root.view(), Folder::Root::kChosen);
  if (!options::get().local_dir.empty()) g_local_dir.set_root(options::get().local_dir, Folder::Root::kChosen);
  g_tmpdir.clear() << options::variable("TMPDIR");
  const settings::Setting& keep = settings::kTable[settings::kKEEP];
  g_keep_chosen = !options::variable(keep.variable).empty() && settings::parse(keep, options::variable(keep.variable));
}

FolderTest probe(FolderChoice place) {
  if (place >= FolderChoice::kTmpdir)
    return reach_of(safe::open_at(AT_FDCWD, temporary_path(place), O_PATH | O_DIRECTORY));
  const Folder& folder = place == FolderChoice::kChosen ? g_chosen : g_local_dir;
  return folder.root().empty() ? FolderTest{Reach::kUnset} : reach_of(folder.open_root());
}

void open_storage(FolderTest (*ask)(FolderChoice), bool live) {
  write_job_name(g_job_name, process());
  write_process_name(g_process_name, process());
  FolderTest chosen = ask(FolderChoice::kChosen);
  g_mirror_remote = chosen.reach == Reach::kNetwork || chosen.reach == Reach::kSilent;
  // Only a live process has a thread to spare for a folder that may come back.
  const bool usable = answers(chosen) || (live && chosen.reach == Reach::kSilent);
  const std::string_view local_dir = g_local_dir.root();
  FolderTest local = local_dir.empty() ? FolderTest{Reach::kUnset} : ask(FolderChoice::kLocalDir);
  if (answers(local) && !settle_in(local_dir, Folder::Root::kChosen, live)) local = {Reach::kFailed, errno};
  if (!g_local.created() && chosen.reach == Reach::kLocal && !settle_in(g_chosen.root(), Folder::Root::kChosen, live)) {
    chosen = {Reach::kFailed, errno};
  }
  if (!g_local.created() && !settle_in_temporary(ask, live) && chosen.reach == Reach::kUnset) {
    explain_fallback("a temporary folder", {Reach::kFailed, errno});
  }
  if (live && g_local.created() && g_journal_inode == 0) hold_life_lock(g_local.open());
  // A disk too full for a journal may still take the far smaller copy that an incident leaves.
  g_mirrored = usable && (!g_local.created() || g_local.root() != g_chosen.root());

  if (lets_down(local)) explain_fallback(local_dir, local);
  if (lets_down(chosen)) explain_fallback(g_chosen.root(), chosen);
}

const Folder& local_folder() { return g_local; }
const char* folder() { return g_local.path(); }

const Folder* mirror_folder() { return g_mirrored ? &g_chosen : nullptr; }
bool create_mirror() { return g_chosen.created() || create(g_chosen); }

bool mirror_is_remote() { return g_mirror_remote; }

void note_mirror_written(bool written) { g_mirror_written = written; }
const Folder& folder_to_read() { return g_mirror_written ? g_chosen : g_local; }

Limit keep_limit() { return {options::get().keep_bytes, g_keep_chosen ? std::nullopt : std::optional(UINT64_MAX)}; }

bool replace_by_copy(Extent extent) {
  const safe::Fd folder = g_local.open();
  if (!journal_in_place()) return save_copy(folder, extent, room_for_copy(folder));
  if (save_copy(folder, extent)) return true;
  if (errno != ENOSPC && errno != EDQUOT) return false;
  go_on_in_memory();
  return save_copy(folder, extent);
}

void release_room_for_exec() {
  if (journal_in_place()) punch_unused_room(open_journal());
}

void reserve_room_again() {
  if (!journal_in_place() || syscall(SYS_fallocate, open_journal().get(), 0, 0L, journal_bytes()) == 0) return;
  if (errno == ENOSPC || errno == EDQUOT) go_on_in_memory();
}

bool journal_in_place() {
  if (g_journal_inode == 0) return false;
  const safe::Fd folder = safe::open_at(AT_FDCWD, g_local.path(), O_PATH | O_DIRECTORY);
  if (!folder && (errno == EMFILE || errno == ENFILE)) return true;
  struct stat status {};
  return fstatat(folder.get(), format::kJournalFile, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
         status.st_ino == g_journal_inode;
}

bool abandon_file() {
  if (g_journal_inode.exchange(0) == 0) return false;
  detach_and_seal();
  return true;
}

void warn_once_per_node(std::string_view message) {
  if (options::get().log != options::Log::kOff && falls_to_this_rank(message)) options::warn(message);
}

void warn_about_storage(std::string_view message) {
  if (!g_warned.exchange(true)) warn_once_per_node(message);
}

}  // namespace ncclguard::journal
