#include "health/compiled_code.h"

#include <memory>
#include <set>

#include "callsite/python_stack.h"
#include "health/python_api.h"
#include "incident/incident.h"
#include "journal/journal.h"
#include "ncclguard/sites.h"
#include "publish/state_record.h"
#include "safe/files.h"

extern "C" const char ncclguard_compiled_code_script[];

namespace ncclguard::health {
namespace {

using format::Frame;

// The frames that were added in place of generated ones.
std::set<const Frame*>& moved_frames() {
  static auto* const frames = new std::set<const Frame*>;
  return *frames;
}

// "FILE:LINE:FUNCTION", where only the file can hold a colon.
Frame parse_origin(std::string_view origin) {
  const size_t function = origin.rfind(':');
  const size_t line = origin.rfind(':', function - 1);
  return {.kind = format::FrameKind::kPython,
          .file = journal::intern(origin.substr(0, line)),
          .function = journal::intern(origin.substr(function + 1)),
          .position = static_cast<uint64_t>(safe::leading_number(origin.substr(line + 1)).value_or(0))};
}

// Records refer to frames by their place. So the generated frame moves to a new place, and the model's takes its own.
void insert_origin(Frame& generated, const Frame& origin) {
  Frame* moved = origin.file != 0 && callsite::has_spare_room() ? journal::claim<Frame>() : nullptr;
  if (moved == nullptr) return;
  moved_frames().insert(moved);
  journal::commit(*moved, generated, &Frame::kind);
  safe::store(generated.caller, static_cast<uint32_t>(moved - journal::slots<Frame>().data()) + 1);
  safe::store(generated.file, origin.file);
  safe::store(generated.function, origin.function);
  safe::store(generated.position, origin.position);
  publish::revise_state_record();
}

}  // namespace

bool map_compiled_code(const std::vector<callsite::python::Raised>& chain) {
  constexpr int kFileInput = 257;  // Py_file_input and Py_eval_input
  constexpr int kEvalInput = 258;
  const auto is_generated = [](const auto& position) { return sites::is_inductors(position.file); };
  bool is_needed = incident::sticky_error_seen();
  for (const callsite::python::Raised& raised : chain) {
    if (std::ranges::none_of(raised.stack, is_generated)) continue;
    callsite::python::intern_stack(raised.stack, 0);
    is_needed = true;
  }
  std::vector<Frame*> generated;
  for (Frame& frame : is_needed ? journal::used_slots<Frame>() : std::span<Frame>()) {
    const bool is_python = safe::load(frame.kind) == format::FrameKind::kPython;
    if (is_python && sites::is_inductors(journal::text(frame.file)) && !moved_frames().contains(&frame))
      generated.push_back(&frame);
  }
  if (generated.empty()) return true;

  const PythonApi& api = python_api();
  const std::unique_ptr<void, void (*)(void*)> names(api.new_dict(), api.release);
  const auto run = [&](const char* code, int start) {
    return api.run_string(code, start, names.get(), names.get(), nullptr);
  };
  if (names != nullptr) api.release(run(ncclguard_compiled_code_script, kFileInput));
  for (Frame* frame : generated) {
    if (api.error_occurred() != nullptr) break;
    const std::string_view key = safe::base_name(journal::text(frame->file));
    if (key.find_first_not_of("abcdefghijklmnopqrstuvwxyz234567.") != std::string_view::npos) continue;
    const std::string call = "origin('" + std::string(key) + "', " + std::to_string(frame->position) + ")";
    if (const std::string origin = api.text(run(call.c_str(), kEvalInput)); !origin.empty())
      insert_origin(*frame, parse_origin(origin));
  }
  return api.settle();
}

}  // namespace ncclguard::health
