#include "symbols/symbolizer.h"

#include <fmt/format.h>

#include "symbols/files.h"
#include "symbols/names.h"
#include "symbols/native_owners.h"
#include "symbols/native_symbols.h"

namespace ncclguard::symbols {
namespace {

using sites::Owner;

// Frames, and for each the reason why it has no name, if so.
struct Stack {
  std::vector<SourceFrame> frames;
  std::vector<std::string> problems;
  size_t eligible = 0;  // how many, from the innermost, can be the site
  format::Site python_caller = 0;

  void add(SourceFrame frame, std::string problem = {}) {
    frames.push_back(std::move(frame));
    problems.push_back(std::move(problem));
  }
};

// Null too where one library was unloaded and another took its place.
const format::Module* module_at(const dossier::Process& process, uint64_t address) {
  const format::Module* found = nullptr;
  for (const format::Module& module : process.history().modules) {
    if (address < module.start || address >= module.end) continue;
    if (found != nullptr && (found->load_bias != module.load_bias || found->build_id != module.build_id))
      return nullptr;
    found = &module;
  }
  return found;
}

void add_native(Stack& stack, NativeSymbols& symbols, const dossier::Process& process, uint64_t return_address) {
  const uint64_t call = return_address - 1;
  const format::Module* module = module_at(process, call);
  if (module == nullptr) {
    stack.add({.function = fmt::format("{:#x}", return_address), .module = "?"}, "a frame lies in no known library");
    return;
  }
  const std::string path(process.text(module->path));
  const NativeLookup found =
      symbols.look_up(path, std::string(process.text(module->build_id)), call - module->load_bias);
  if (found.functions.empty()) {
    stack.add({.file = path, .function = fmt::format("{:#x}", return_address - module->load_bias), .module = path},
              fmt::format("{} {}; --sysroot names a folder with the job's own files", path, found.problem));
  }
  for (const NativeFunction& function : found.functions) {
    stack.add({function.line == 0 ? path : function.file, function.line, function.symbol, path});
  }
}

SourceFrame python_frame(const dossier::Process& process, const format::Frame& frame) {
  const std::string_view file = process.text(frame.file);
  return {.file = std::string(file),
          .line = static_cast<uint32_t>(frame.position),
          .function = std::string(process.text(frame.function)),
          .owner = sites::python_owner(file)};
}

Stack stack_of(NativeSymbols& symbols, const dossier::Process& process, format::Site site) {
  Stack stack;
  const std::vector<format::Frame> recorded = process.stack(site);
  auto next = recorded.begin();
  for (; next != recorded.end() && next->kind == format::FrameKind::kNative; ++next) {
    add_native(stack, symbols, process, next->position);
  }
  assign_native_owners(process, stack.frames);
  for (SourceFrame& frame : stack.frames) frame.function = plain_name(frame.function);
  stack.eligible = stack.frames.empty() ? recorded.size() : stack.frames.size();
  if (next != recorded.begin() && next != recorded.end()) stack.python_caller = std::prev(next)->caller;
  for (; next != recorded.end(); ++next) stack.add(python_frame(process, *next));
  return stack;
}

void add_note(CallSite& site, std::string_view note) {
  if (!site.note.empty()) site.note += "; ";
  site.note += note;
}

// A frame without a name is never chosen, but one that would have been is worth a note.
void choose(CallSite& site, const Stack& stack) {
  Owner best = Owner::kPlumbing;
  Owner best_named = Owner::kPlumbing;
  std::string_view problem;
  std::optional<SourceFrame> telling;
  for (size_t at = 0; at < stack.eligible; ++at) {
    const SourceFrame& frame = stack.frames[at];
    if (frame.owner > best) {
      best = frame.owner;
      problem = stack.problems[at];
    }
    if (frame.owner > best_named && stack.problems[at].empty()) {
      best_named = frame.owner;
      site.chosen = frame;
      site.inside = telling;
    }
    if (!telling && frame.module.empty() && sites::tells_the_work(frame.file)) telling = frame;
  }
  if (!problem.empty()) add_note(site, problem);
}

}  // namespace

Symbolizer::Symbolizer(std::string sysroot)
    : sysroot_(std::move(sysroot)), native_(std::make_unique<NativeSymbols>(sysroot_)) {}
Symbolizer::~Symbolizer() = default;

CallSite Symbolizer::resolve(const dossier::Process& process, format::Site site) {
  CallSite result{.backward = (site & format::kSiteBackward) != 0, .sampled = (site & format::kSiteSampled) != 0};
  if (result.backward) add_note(result, "the pending backward() call");
  if (result.sampled) add_note(result, "sampled at an earlier launch, so this one may have come from another line");
  if ((site & format::kSiteNoRoom) != 0) add_note(result, "not recorded: the journal had no room for more call sites");
  if ((site & format::kSiteCut) != 0) add_note(result, "the outer frames of this deep stack were not recorded");
  if ((site & format::kSiteFrameMask) == 0) return result;

  Stack stack = stack_of(*native_, process, site);
  choose(result, stack);
  result.python_caller = stack.python_caller;
  result.frames = std::move(stack.frames);
  std::erase_if(result.frames, [](const SourceFrame& it) { return base_name(it.module).starts_with("libncclguard"); });
  if (result.chosen) result.source = source(process, *result.chosen);
  return result;
}

std::string Symbolizer::source(const dossier::Process& process, const SourceFrame& frame) const {
  return source_line(process, sysroot_, frame.file, frame.line);
}

}  // namespace ncclguard::symbols
