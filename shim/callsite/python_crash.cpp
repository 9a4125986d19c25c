#include "callsite/python_crash.h"

#include "callsite/python_code.h"
#include "journal/journal.h"
#include "safe/writer.h"

namespace ncclguard::callsite::python {
namespace {

format::Text intern_name(const Characters& string) {
  constexpr size_t kLongest = 1024;  // a signal stack may be small
  safe::Buffer<kLongest> text;
  as_utf8(string, reinterpret_cast<const char*>(string.data), [&](char byte) { text << byte; });
  return journal::intern(text.view());
}

}  // namespace

format::Site site_at_crash() {
  const Runtime* runtime = g_runtime.load(std::memory_order_acquire);
  const uintptr_t thread = runtime != nullptr && runtime->is_initialized() != 0 ? runtime->own_thread() : 0;
  if (thread == 0 || !has_spare_room()) return 0;
  size_t depth = 0;
  walk<OwnMemory>(runtime->layout, thread, kMaxDepth, [&](const RawFrame&) { ++depth; });

  // Callers are stored first. Walking again for each frame spares the stack a list of them.
  format::Site site = 0;
  for (; depth > 0; --depth) {
    RawFrame frame;
    walk<OwnMemory>(runtime->layout, thread, depth, [&](const RawFrame& each) { frame = each; });
    const std::optional<Code> code = code_of<OwnMemory>(*runtime, frame);
    if (!code) return 0;
    if (!code->started) continue;
    const std::string_view table(reinterpret_cast<const char*>(code->line_table), code->line_table_bytes);
    const format::Text file = intern_name(code->file);
    site = intern({format::FrameKind::kPython, site, file, intern_name(code->function),
                   line_at(runtime->layout.line_format, table, code->first_line, code->offset)});
    if (file == 0 || site == format::kSiteNoRoom) return 0;
  }
  return site;
}

}  // namespace ncclguard::callsite::python
