#include "dossier/folders.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>

#include "ncclguard/settings.h"

namespace ncclguard::dossier {
namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return std::string(settings::trim(value != nullptr ? value : ""));
}

std::string setting(settings::Index index) { return variable(settings::kTable.at(index).variable); }

// Anyone may make a folder of this name, so it counts only if it is this user's.
std::string private_folder(const std::string& base = variable("TMPDIR")) {
  std::string folder = (base.empty() ? "/tmp" : base) + "/ncclguard-" + std::to_string(geteuid());
  struct stat status {};
  return lstat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid() ? folder : "";
}

bool can_be_written(std::string folder) {
  while (access((folder + "/.").c_str(), W_OK) != 0) {
    if (errno != ENOENT) return false;
    const size_t slash = folder.rfind('/');
    if (slash == std::string::npos) return access(".", W_OK) == 0;
    folder.resize(slash);
  }
  return true;
}

}  // namespace

std::vector<std::string> default_folders() {
  std::string folder = setting(settings::kDIR);
  if (const std::string base = variable("XDG_STATE_HOME"); folder.empty() && !base.empty())
    folder = base + "/ncclguard";
  if (const std::string base = variable("HOME"); folder.empty() && !base.empty())
    folder = base + "/.local/state/ncclguard";
  std::vector<std::string> folders;
  if (!folder.empty()) folders.push_back(folder);
  if ((folder.empty() || !can_be_written(folder)) && !private_folder().empty()) folders.push_back(private_folder());
  return folders;
}

std::vector<std::string> fallback_folders() {
  std::vector<std::string> folders;
  for (const std::string& folder : {local_folder(), private_folder(), private_folder("/tmp")}) {
    if (!folder.empty() && std::count(folders.begin(), folders.end(), folder) == 0) folders.push_back(folder);
  }
  return folders;
}

std::string local_folder() {
  const std::string chosen = setting(settings::kLOCAL_DIR);
  return chosen.empty() ? private_folder() : chosen;
}

}  // namespace ncclguard::dossier
