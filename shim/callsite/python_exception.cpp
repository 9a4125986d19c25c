#include "callsite/python_exception.h"

#include <algorithm>
#include <array>

namespace ncclguard::callsite::python {
namespace {

constexpr size_t kWord = sizeof(uintptr_t);
constexpr size_t kLongestChain = 6;
constexpr size_t kLongestTraceback = 4096;  // these bounds also end a cycle that a torn read made
constexpr size_t kMostBases = 16;
constexpr size_t kMostArguments = 4;

// 0 where it cannot be read.
template <class T = uintptr_t, class Memory = ForeignMemory>
T field(uintptr_t address) {
  T value{};
  return read<Memory>(value, address) ? value : T{};
}

std::string type_name(const Layout& layout, uintptr_t type) {
  constexpr size_t kLongestName = 128;
  constexpr size_t kPiece = 16;  // an aligned piece never reaches into the next page
  std::string name;
  for (uintptr_t at = field(type + layout.object.type_name); name.size() < kLongestName;) {
    std::array<char, kPiece + 1> piece{};
    const size_t bytes = kPiece - at % kPiece;
    const size_t before = name.size();
    if (ForeignMemory::read(piece.data(), at, bytes)) name += piece.data();
    if (name.size() - before < bytes) break;
    at += bytes;
  }
  return name;
}

uintptr_t type_of(const Layout& layout, uintptr_t object) { return field(object + layout.object.type); }

bool is_failure(const Layout& layout, uintptr_t type) {
  for (size_t count = 0; count < kMostBases && type != 0; ++count) {
    const std::string name = type_name(layout, type);
    if (name == "BaseException") return true;
    if (name == "SystemExit" || name == "KeyboardInterrupt" || name == "GeneratorExit" || name == "CancelledError")
      break;
    type = field(type + exception_layout(layout).type_base);
  }
  return false;
}

std::string text_arguments(const Layout& layout, uintptr_t exception) {
  const uintptr_t tuple = field(exception + exception_layout(layout).arguments);
  std::string text;
  for (size_t index = 0; index < std::min(field(tuple + layout.object.length), kMostArguments); ++index) {
    const uintptr_t argument = field(tuple + exception_layout(layout).tuple_items + index * kWord);
    if (type_name(layout, type_of(layout, argument)) != "str") continue;
    text += (text.empty() ? "" : ", ") + text_of(layout, argument, kLongestMessage);
  }
  return text;
}

std::optional<Position> position_of_entry(const Runtime& runtime, uintptr_t entry) {
  const Layout& layout = runtime.layout;
  const ExceptionLayout offsets = exception_layout(layout);
  uintptr_t frame = field(entry + offsets.entry_frame);
  if (offsets.frame_data != kAbsent) frame = field(frame + offsets.frame_data);
  RawFrame raw{.code = field(frame + layout.frame.code) & ~kReferenceFlags};
  if (offsets.frame_data != kAbsent)
    raw.instruction = raw.code + layout.code.size + field<uint32_t>(entry + offsets.entry_instruction);
  std::optional<Position> position = position_of<ForeignMemory>(runtime, raw);
  // Newer versions work the line out only when it is asked for.
  const auto line = field<int32_t>(entry + offsets.entry_line);
  if (position && line > 0) position->line = static_cast<uint32_t>(line);
  if (position) position->started = true;
  return position;
}

std::vector<Position> stack_of(const Runtime& runtime, uintptr_t exception) {
  const ExceptionLayout offsets = exception_layout(runtime.layout);
  std::vector<uintptr_t> entries;
  for (uintptr_t entry = field(exception + offsets.traceback); entry != 0 && entries.size() < kLongestTraceback;
       entry = field(entry + offsets.entry_next)) {
    entries.push_back(entry);
  }
  std::vector<Position> stack;
  for (size_t index = entries.size() - std::min(entries.size(), kMaxDepth); index < entries.size(); ++index) {
    if (std::optional<Position> position = position_of_entry(runtime, entries[index]))
      stack.push_back(std::move(*position));
  }
  return stack;
}

}  // namespace

// Each generator that is running has an item of its own, which is empty or None while it handles nothing.
template <class Memory>
uintptr_t handled_exception(const Layout& layout, uintptr_t thread) {
  const ExceptionLayout offsets = exception_layout(layout);
  uintptr_t item = field<uintptr_t, Memory>(thread + offsets.handled);
  for (size_t count = 0; count < kMaxDepth && item != 0; ++count) {
    const uintptr_t value = field<uintptr_t, Memory>(item + offsets.item_value);
    const uintptr_t type = value != 0 ? field<uintptr_t, Memory>(value + layout.object.type) : 0;
    if (type != 0 && field<size_t, Memory>(type + layout.object.type_basic_size) > offsets.suppress_context)
      return value;
    item = field<uintptr_t, Memory>(item + offsets.item_previous);
  }
  return 0;
}

template uintptr_t handled_exception<OwnMemory>(const Layout&, uintptr_t);
template uintptr_t handled_exception<ForeignMemory>(const Layout&, uintptr_t);

uintptr_t traceback_of(const Layout& layout, uintptr_t exception) {
  return peek<uintptr_t>(exception + exception_layout(layout).traceback);
}

std::vector<Raised> read_chain(const Runtime& runtime, uintptr_t exception) {
  const Layout& layout = runtime.layout;
  const ExceptionLayout offsets = exception_layout(layout);
  std::vector<Raised> chain;
  bool only_context = false;
  while (chain.size() < kLongestChain && exception != 0 && is_failure(layout, type_of(layout, exception)) &&
         std::ranges::count(chain, exception, &Raised::address) == 0) {
    chain.push_back({exception, type_name(layout, type_of(layout, exception)), text_arguments(layout, exception),
                     stack_of(runtime, exception), only_context});
    const uintptr_t cause = field(exception + offsets.cause);
    only_context = cause == 0 && field<uint8_t>(exception + offsets.suppress_context) == 0;
    exception = only_context ? field(exception + offsets.context) : cause;
  }
  return chain;
}

}  // namespace ncclguard::callsite::python
