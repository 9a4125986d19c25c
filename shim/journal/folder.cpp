#include "journal/folder.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "options/options.h"
#include "safe/system.h"

namespace ncclguard::journal {
namespace {

using safe::Fd;

constexpr int kMostNamesakes = 1000;

Fd refuse() {
  errno = EPERM;
  return Fd();
}

struct stat status_of(const Fd& file) {
  struct stat status {};
  fstat(file.get(), &status);
  return status;
}

Fd open_folder(const Fd& parent, const char* name) {
  return safe::open_at(parent.get(), name, O_PATH | O_DIRECTORY | O_NOFOLLOW);
}

// The mode is set again because of the umask, keeping the bit by which a project's folder hands down its group.
Fd make_folder(const Fd& parent, const char* name) {
  const mode_t mode = options::get().folder_mode;
  if (mkdirat(parent.get(), name, mode) != 0) return Fd();
  Fd folder = safe::open_at(parent.get(), name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
  if (folder) fchmod(folder.get(), mode | (status_of(folder).st_mode & S_ISGID));
  return folder;
}

Fd open_or_make(const Fd& parent, const char* name) {
  Fd folder = open_folder(parent, name);
  if (!folder && errno == ENOENT) folder = make_folder(parent, name);
  if (!folder && errno == EEXIST) folder = open_folder(parent, name);
  return folder;
}

// Home folders are often reached through links. Those of this user and of root are followed, as are those in a
// folder to which only its owner can write.
Fd step_into(const Fd& parent, const char* name) {
  struct stat link {};
  if (fstatat(parent.get(), name, &link, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISLNK(link.st_mode)) {
    return open_or_make(parent, name);
  }
  const bool shared = (status_of(parent).st_mode & (S_IWGRP | S_IWOTH)) != 0;
  if (shared && link.st_uid != geteuid() && link.st_uid != 0) return refuse();
  return safe::open_at(parent.get(), name, O_PATH | O_DIRECTORY);
}

Fd only_if_private(Fd folder) {
  if (!folder) return folder;
  const struct stat status = status_of(folder);
  return status.st_uid == geteuid() && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0 ? std::move(folder) : refuse();
}

}  // namespace

void Folder::set_root(std::string_view root, Root kind) {
  kind_ = kind;
  created_ = false;
  root_.clear();
  char directory[PATH_MAX / 4];
  if (!root.starts_with('/') && getcwd(directory, sizeof directory) != nullptr) root_ << directory << '/';
  while (root.size() > 1 && root.ends_with('/')) root.remove_suffix(1);
  root_ << root;
}

Fd Folder::open_root() const {
  std::string_view rest = root_.view();
  Fd folder = safe::open_at(AT_FDCWD, rest.starts_with('/') ? "/" : ".", O_PATH | O_DIRECTORY);
  while (folder && !rest.empty()) {
    const size_t length = std::min(rest.find('/'), rest.size());
    safe::Buffer<NAME_MAX + 2> name;
    name << std::string_view(rest.data(), length);
    rest.remove_prefix(std::min(length + 1, rest.size()));
    if (length == 0) continue;
    const bool own = rest.empty() && kind_ == Root::kTemporary;
    folder = own ? only_if_private(open_or_make(folder, name.c_str())) : step_into(folder, name.c_str());
  }
  return folder;
}

Fd Folder::open_job() const {
  const Fd root = open_root();
  return root ? open_or_make(root, job_.c_str()) : Fd();
}

Fd Folder::open() const {
  const Fd job = open_job();
  return job ? open_or_make(job, name_.c_str()) : Fd();
}

// The job's folder must have the owner that a new folder gets, which on a network need not be this process's user.
bool Folder::create_in_job(std::string_view name) {
  const Fd job = open_job();
  for (int number = 1; job && number <= kMostNamesakes; ++number) {
    name_.clear() << name;
    if (number > 1) name_ << '-' << number;
    const Fd folder = make_folder(job, name_.c_str());
    if (!folder && errno == EEXIST) continue;
    if (!folder) return false;
    if (status_of(folder).st_uid == status_of(job).st_uid) return true;
    unlinkat(job.get(), name_.c_str(), AT_REMOVEDIR);
    return static_cast<bool>(refuse());
  }
  return false;
}

bool Folder::create(std::string_view job, std::string_view name) {
  job_.clear() << job;
  // Another process may have pruned the job's empty folder just then.
  if (!create_in_job(name) && (errno != ENOENT || !create_in_job(name))) {
    job_ << "-u" << geteuid();
    if (!create_in_job(name)) return false;
  }
  path_.clear() << root_.view() << '/' << job_.view() << '/' << name_.view();
  created_ = true;
  return true;
}

void Folder::remove_if_empty() {
  const safe::KeepErrno keep_errno;
  unlinkat(open_job().get(), name_.c_str(), AT_REMOVEDIR);
  created_ = false;
}

Replacement::Replacement(const Fd& folder, const char* name) : folder_(folder), name_(name) {
  draft_ << '.' << name << '.' << safe::thread_id();
  if (!folder) return;
  const mode_t mode = options::get().file_mode;
  unlinkat(folder.get(), draft_.c_str(), 0);
  file_ = safe::open_at(folder.get(), draft_.c_str(), O_RDWR | O_CREAT | O_EXCL, mode);
  if (file_) fchmod(file_.get(), mode);
}

Replacement::~Replacement() {
  const safe::KeepErrno keep_errno;
  if (folder_ && !committed_) unlinkat(folder_.get(), draft_.c_str(), 0);
}

// The file is closed first: on a network, that is when its bytes are sent.
bool Replacement::commit() {
  file_ = Fd();
  committed_ = renameat(folder_.get(), draft_.c_str(), folder_.get(), name_) == 0;
  return committed_;
}

bool replace_file(const Fd& folder, const char* name, std::string_view contents) {
  Replacement replacement(folder, name);
  return replacement.file() && safe::write_at(replacement.file(), contents, 0) && replacement.commit();
}

}  // namespace ncclguard::journal
