#include "diagnosis/sites.h"

#include <fmt/format.h>

#include "diagnosis/words.h"
#include "symbols/symbolizer.h"

namespace ncclguard::diagnosis {
namespace {

std::optional<SourceSite> chosen(const symbols::CallSite& site) {
  if (!site.chosen) return std::nullopt;
  return SourceSite{site.chosen->file, static_cast<int>(site.chosen->line), site.chosen->function};
}

}  // namespace

std::optional<SourceSite> site_of(const Case& job, const dossier::Process& process, format::Site site) {
  return chosen(job.symbolizer.resolve(process, site));
}

std::string site_line(const Case& job, const dossier::Process& process, format::Site site) {
  const symbols::CallSite resolved = job.symbolizer.resolve(process, site);
  std::string line = site_phrase(chosen(resolved));
  if (!resolved.source.empty()) line += ":  " + resolved.source;
  return resolved.note.empty() ? line : fmt::format("{} ({})", line, resolved.note);
}

std::string stack_key(const dossier::Process& process, format::Site site) {
  std::string key;
  if ((site & format::kSiteSampled) != 0) return key;
  for (const format::Frame& frame : process.stack(site)) {
    if (frame.kind == format::FrameKind::kPython) {
      key += fmt::format("{}:{};", base_name(process.text(frame.file)), frame.position);
      continue;
    }
    for (const format::Module& module : process.history().modules) {
      if (frame.position < module.start || frame.position >= module.end) continue;
      key += fmt::format("{}+{:x};", base_name(process.text(module.path)), frame.position - module.load_bias);
      break;
    }
  }
  return key;
}

}  // namespace ncclguard::diagnosis
