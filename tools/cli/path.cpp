#include "cli/launch.h"
#include "cli/verb.h"
#include "dossier/folders.h"

namespace ncclguard::cli {
namespace {

int print_path(const Arguments& arguments) {
  if (!arguments.has("dossiers")) {
    print(shim_path() + "\n");
    return 0;
  }
  for (const std::string& folder : dossier::default_folders()) print(folder + "\n");
  return 0;
}

}  // namespace

Verb path_verb() {
  return {.name = "path",
          .summary = "Print the shim's path, for LD_PRELOAD",
          .flags = {{"dossiers", "", "Print the folder that dossiers go to instead."}},
          .run = print_path};
}

}  // namespace ncclguard::cli
