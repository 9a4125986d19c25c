// Turns a recorded site into source frames, and chooses the one to show.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "dossier/process.h"
#include "ncclguard/format/frames.h"
#include "ncclguard/sites.h"

namespace ncclguard::symbols {

// Texts are raw bytes from the job.
struct SourceFrame {
  std::string file;      // for a native frame without line information, its module
  uint32_t line = 0;     // 0 where it is not known
  std::string function;  // for a native frame without a symbol, "0x..." within its module
  std::string module;    // empty for a Python frame
  sites::Owner owner = sites::Owner::kPlumbing;
};

struct CallSite {
  std::vector<SourceFrame> frames;    // innermost first; empty where the site was not observed
  std::optional<SourceFrame> chosen;  // the report's `site`
  std::optional<SourceFrame> inside;  // a frame within that one which tells what was being done
  std::string source;                 // the chosen line, trimmed, where its file is readable and has not changed since
  // What a reader must know about these frames, or empty: "the pending backward() call", "sampled at an earlier
  // launch of this kernel", "not recorded: the journal's table of frames was full", and so on.
  std::string note;
  bool backward = false;
  bool sampled = false;
  format::Site python_caller =
      0;  // in a crash's native stack, where its Python frames begin; `chosen` is not among them
};

class NativeSymbols;

// Keeps the files that it has opened, so use one for a whole report. Not for several threads at once.
class Symbolizer {
 public:
  // The job's programs, libraries and sources are looked for under `sysroot` first.
  explicit Symbolizer(std::string sysroot = {});
  ~Symbolizer();

  // Reads the process's history(), so ask only about suspects.
  CallSite resolve(const dossier::Process& process, format::Site site);
  std::string source(const dossier::Process& process, const SourceFrame& frame) const;  // as in CallSite

 private:
  std::string sysroot_;
  std::unique_ptr<NativeSymbols> native_;
};

}  // namespace ncclguard::symbols
