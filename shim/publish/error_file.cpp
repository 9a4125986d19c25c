#include "publish/error_file.h"

#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <bit>
#include <climits>
#include <cstdio>

#include "incident/cause.h"
#include "incident/table.h"
#include "ncclguard/format/state.h"
#include "options/environment.h"
#include "publish/summary.h"
#include "runtime/child.h"
#include "runtime/process_tree.h"
#include "runtime/signal_kinds.h"
#include "safe/files.h"
#include "safe/lock.h"

namespace ncclguard::publish {
namespace {

using format::Ending;

constexpr std::string_view kVariable = "TORCHELASTIC_ERROR_FILE";
constexpr std::string_view kOpening = R"({"ncclguard_pid": )";  // tells the shim's files from the program's
constexpr uint64_t kDiskTimeout = 2 * safe::kSecond;
constexpr uint64_t kHeadStart = safe::kSecond;  // for the program's own file, and for an assert's text to arrive
constexpr uint64_t kMonitorInterval = 100 * safe::kMillisecond;  // torchrun's default
constexpr size_t kLongestText = 8 << 10;
constexpr size_t kLongestQuoted = 2 * kLongestText;
constexpr size_t kMostGrowth = 3;  // of a character that is spelt with \u
constexpr mode_t kMode = 0666;

safe::LockWord g_lock{0};  // guards all below
char g_entry[kVariable.size() + 1 + PATH_MAX];
const char* const g_path = g_entry + kVariable.size() + 1;
char g_text[kLongestText];
char g_quoted[kLongestQuoted + 8];
char g_json[2 * kMostGrowth * sizeof g_quoted + 256];
const format::Incident* g_written_cause = nullptr;
uint64_t g_written_seq = 0;
bool g_disk_timed_out = false;

// torchrun reads the file in the encoding of its locale, so only ASCII is safe. `text` is valid UTF-8.
void write_as_ascii(safe::Writer& out, std::string_view text) {
  while (!text.empty()) {
    const auto lead = static_cast<unsigned char>(text[0]);
    const size_t bytes = std::clamp<size_t>(static_cast<size_t>(std::countl_one(lead)), 1, text.size());
    uint32_t code = lead & (0x7fU >> bytes);
    for (size_t at = 1; at < bytes; ++at) code = code << 6 | (text[at] & 0x3f);
    if (bytes == 1) {
      out << text[0];
    } else if (code < 0x1'0000) {
      out << "\\u" << safe::hex(code, 4);
    } else {
      out << "\\u" << safe::hex(0xd800 + ((code - 0x1'0000) >> 10)) << "\\u" << safe::hex(0xdc00 + (code & 0x3ff));
    }
    text.remove_prefix(bytes);
  }
}

// Timestamps are whole seconds and a tie may go to any rank, so a cause is dated a second early. One that may be a
// peer's gets the time at which torchrun would notice this rank's end.
uint64_t timestamp_of(const incident::Cause& cause) {
  if (cause.may_be_peer_failure) return (safe::wall_time() + kMonitorInterval) / safe::kSecond;
  return (safe::wall_time() - (safe::now() - cause.began)) / safe::kSecond - 1;
}

std::string_view compose(const incident::Cause& cause) {
  constexpr std::string_view kPrefix = format::state::kLinePrefix;
  safe::Writer text(g_text);
  describe(text, kPrefix, *cause.incident);
  if (cause.may_be_peer_failure) text << kPrefix << "  this may only follow from the failure of another rank\n";
  write_next_step(text, kPrefix);
  text.cut_to(text.view().rfind('\n'));

  safe::Writer quoted(g_quoted);
  quoted << safe::Quoted{text.view(), kLongestQuoted};
  safe::Writer json(g_json);
  write_as_ascii(json << kOpening << journal::process().pid << R"(, "message": {"message": )", quoted.view());
  write_as_ascii(json << R"(, "extraInfo": {"py_callstack": )", quoted.view());
  return (json << R"(, "timestamp": ")" << timestamp_of(cause) << "\"}}}\n").view();
}

// The pid in a file that the shim wrote, or 0 for anything else, or nothing if the path is free.
std::optional<int64_t> author_pid() {
  struct stat status {};
  if (fstatat(AT_FDCWD, g_path, &status, AT_SYMLINK_NOFOLLOW) != 0) return std::nullopt;
  if (!S_ISREG(status.st_mode)) return 0;
  char buffer[kOpening.size() + 16];
  std::string_view start = safe::read_at(safe::open_at(AT_FDCWD, g_path, O_RDONLY | O_NONBLOCK), buffer);
  if (!start.starts_with(kOpening)) return 0;
  start.remove_prefix(kOpening.size());
  return safe::leading_number(start).value_or(0);
}

// Unlike a rename, it fails if the program has made its file meanwhile.
bool link_into_place(const char* from) {
  return syscall(SYS_linkat, AT_FDCWD, from, AT_FDCWD, g_path, AT_SYMLINK_FOLLOW) == 0;
}

// A file without a name leaves nothing behind, even after SIGKILL.
bool create_from_unnamed(std::string_view json) {
  const std::string_view path = g_path;
  safe::Buffer<PATH_MAX + 1> name;
  name << std::string_view(path.data(), path.rfind('/') + 1) << '.';
  const safe::Fd file = safe::open_at(AT_FDCWD, name.c_str(), O_WRONLY | O_TMPFILE, kMode);
  return file && safe::write_at(file, json, 0) &&
         link_into_place((name.clear() << "/proc/self/fd/" << file.get()).c_str());
}

// A file server may report a full disk only when it is made to take the data.
void create_from_draft(std::string_view json) {
  safe::Buffer<PATH_MAX + 32> draft;
  draft << g_path << ".ncclguard-" << journal::process().pid;
  bool is_whole = false;
  {
    const safe::Fd file = safe::open_at(AT_FDCWD, draft.c_str(), O_WRONLY | O_CREAT | O_EXCL, kMode);
    if (!file) return;
    is_whole = safe::write_at(file, json, 0) && (syscall(SYS_fdatasync, file.get()) == 0 || errno == EINVAL);
  }
  if (is_whole && !link_into_place(draft.c_str()))
    syscall(SYS_renameat2, AT_FDCWD, draft.c_str(), AT_FDCWD, g_path, RENAME_NOREPLACE);
  unlinkat(AT_FDCWD, draft.c_str(), 0);
}

// A wrapper script may run several programs. The last that fails has the say, and each takes back only its own file.
void change_file(std::string_view json) {
  if (const std::optional<int64_t> pid = author_pid()) {
    if (*pid == 0 || (json.empty() && *pid != journal::process().pid)) return;
    unlinkat(AT_FDCWD, g_path, 0);
  }
  if (!json.empty() && !create_from_unnamed(json)) create_from_draft(json);
}

// An empty `json` removes the file. A child does the work, since it can be killed while it waits for a file server.
void write_or_remove(std::string_view json) {
  alignas(16) static char stack[64 << 10];
  const auto step = [](void* contents) {
    runtime::set_child_timeout(kDiskTimeout);
    change_file(*static_cast<std::string_view*>(contents));
    return 0;
  };
  g_disk_timed_out = runtime::run_in_child(step, &json, stack) > 0;
}

void write_cause(const incident::Cause& cause) {
  const options::Entry entry = options::copy_entry(kVariable, g_entry);
  if (entry.text.size() <= kVariable.size() + 1 || !runtime::is_meant_for_this_rank(entry)) return;
  g_written_cause = cause.incident;
  g_written_seq = safe::load(cause.incident->seq);
  write_or_remove(compose(cause));
}

bool written_cause_holds() {
  return safe::load(g_written_cause->seq) == g_written_seq &&
         (safe::load(g_written_cause->flags) & format::kRecovered) == 0;
}

void update(bool (*is_due)(const incident::Cause&)) {
  if (incident::newest_incident_seq() == 0) return;
  const safe::KeepErrno keep_errno;
  const safe::TimedLock lock(g_lock, kDiskTimeout);
  if (!lock || g_disk_timed_out) return;
  const format::Process& self = journal::process();
  const bool ends_well = safe::load(self.ending) == Ending::kExited && safe::load(self.status) == 0;
  if (g_written_cause != nullptr) {
    if (!ends_well && written_cause_holds()) return;
    g_written_cause = nullptr;
    write_or_remove({});
  }
  if (ends_well || g_disk_timed_out) return;
  if (const incident::Cause cause = incident::find_cause(); cause.incident != nullptr && is_due(cause))
    write_cause(cause);
}

// torchrun stops a rank only once another has failed, which settles a doubt in favour of that other.
bool is_due_at_end(const incident::Cause& cause) {
  const format::Process& self = journal::process();
  const bool is_terminated =
      safe::load(self.ending) == Ending::kSignaled && !runtime::is_crash(safe::load(self.status));
  return !cause.may_be_peer_failure || (!is_terminated && incident::stop_request_time() < cause.began);
}

// A program often works past an error of NCCL's.
bool is_due_early(const incident::Cause& cause) {
  if (cause.may_be_peer_failure || safe::time_until(cause.incident->time + kHeadStart) != 0) return false;
  return cause.incident->kind != format::IncidentKind::kNcclError || incident::stop_request_time() > cause.began;
}

}  // namespace

void finalize_error_file() { update(is_due_at_end); }

void update_error_file() { update(is_due_early); }

}  // namespace ncclguard::publish
