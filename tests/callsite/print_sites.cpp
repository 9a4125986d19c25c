// print-sites JOURNAL [SYSROOT]: one line for each launch, then one named "TID WAIT" for each thread's stack. Fields
// end with a unit separator: name, note, source, the chosen frame, then every frame. A frame is FILE, LINE and FUNCTION
// with tabs between.
#include <fmt/format.h>

#include "dossier/journal.h"
#include "symbols/symbolizer.h"

using namespace ncclguard;

namespace {

std::string field(const symbols::SourceFrame& frame) {
  return fmt::format("{}\t{}\t{}\x1f", frame.file, frame.line, frame.function);
}

void print(std::string_view name, const symbols::CallSite& site) {
  std::string line = fmt::format("{}\x1f{}\x1f{}\x1f", name, site.note, site.source);
  line += site.chosen ? field(*site.chosen) : "\x1f";
  for (const symbols::SourceFrame& frame : site.frames) line += field(frame);
  fmt::print("{}\n", line);
}

}  // namespace

int main(int count, char** arguments) try {
  if (count < 2) throw std::invalid_argument("no journal was named");
  const dossier::Process process = dossier::load_journal(dossier::file_bytes(arguments[1]), arguments[1]);
  symbols::Symbolizer symbolizer(count > 2 ? arguments[2] : "");
  for (const format::Launch& launch : process.history().launches) {
    print(process.text(launch.name), symbolizer.resolve(process, launch.site));
  }
  for (const format::ThreadStack& thread : process.history().thread_stacks) {
    print(fmt::format("{} {}", thread.tid, process.text(thread.wait)), symbolizer.resolve(process, thread.site));
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "print-sites: %s\n", error.what());
  return 2;
}
