// A process's folder, ROOT/JOB/NAME, on a machine that others use too. Signal-safe.
//
// No descriptor is kept, since the job may close any. Each use walks the path again, making what is missing, and
// follows no link that another user could have planted. Failures set errno.
#pragma once

#include <atomic>
#include <climits>
#include <string_view>

#include "safe/files.h"
#include "safe/writer.h"

namespace ncclguard::journal {

class Folder {
 public:
  enum class Root { kChosen, kTemporary };  // a temporary root must be this user's own

  // Touches no file.
  void set_root(std::string_view root, Root kind);
  safe::Fd open_root() const;

  // Makes a folder that did not exist, numbering `name` if it must.
  bool create(std::string_view job, std::string_view name);
  void remove_if_empty();

  safe::Fd open_job() const;
  safe::Fd open() const;

  bool created() const { return created_; }
  std::string_view root() const { return root_.view(); }
  std::string_view job() const { return job_.view(); }
  const char* path() const { return created_ ? path_.c_str() : ""; }
  bool is(std::string_view job, std::string_view name) const {
    return created_ && job == job_.view() && name == name_.view();
  }

 private:
  bool create_in_job(std::string_view name);

  std::atomic<bool> created_{false};
  Root kind_ = Root::kChosen;
  safe::Buffer<PATH_MAX / 2> root_;
  safe::Buffer<NAME_MAX> job_;
  safe::Buffer<NAME_MAX> name_;
  safe::Buffer<PATH_MAX> path_;
};

// Readers see the old file or the new one, never a part. It has NCCLGUARD_MODE whatever the umask.
class Replacement {
 public:
  Replacement(const safe::Fd& folder, const char* name);
  ~Replacement();

  const safe::Fd& file() const { return file_; }
  bool commit();

 private:
  const safe::Fd& folder_;
  const char* name_;
  safe::Buffer<64> draft_;
  safe::Fd file_;
  bool committed_ = false;
};

bool replace_file(const safe::Fd& folder, const char* name, std::string_view contents);

}  // namespace ncclguard::journal
