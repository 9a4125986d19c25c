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
constexpr uintptr_t kHeapType = 1U << 9;  // bits of tp_flags
constexpr uintptr_t kStringType = 1U << 28;

template <class Memory>
class Reader {
 public:
  explicit Reader(const Runtime& runtime)
      : runtime_(runtime), layout_(runtime.layout), offsets_(exception_layout(layout_)) {}

  // Each generator that is running has an item of its own, which is empty or None while it handles nothing.
  [[nodiscard]] uintptr_t handled(uintptr_t thread) const {
    uintptr_t item = field(thread, offsets_.handled);
    for (size_t count = 0; count < kMaxDepth && item != 0; ++count, item = field(item, offsets_.item_previous)) {
      const uintptr_t value = field(item, offsets_.item_value);
      if (field(type_of(value), layout_.object.type_basic_size) > offsets_.suppress_context) return value;
    }
    return 0;
  }

  // It may be None.
  [[nodiscard]] uintptr_t traceback(uintptr_t exception) const {
    const uintptr_t entry = field(exception, offsets_.traceback);
    return field(type_of(entry), layout_.object.type_basic_size) > offsets_.entry_line ? entry : 0;
  }

  [[nodiscard]] std::optional<SourcePosition> position(uintptr_t entry) const {
    uintptr_t frame = field(entry, offsets_.entry_frame);
    if (offsets_.frame_data != kAbsent) frame = field(frame, offsets_.frame_data);
    RawFrame raw{.code = field(frame, layout_.frame.code) & ~kReferenceFlags};
    if (raw.code == 0) return std::nullopt;
    if (offsets_.frame_data != kAbsent)
      raw.instruction = raw.code + layout_.code.size + field<uint32_t>(entry, offsets_.entry_instruction);
    std::optional<SourcePosition> found = position_of<Memory>(runtime_, raw);
    // Newer versions work the line out only when it is asked for.
    const auto line = field<int32_t>(entry, offsets_.entry_line);
    if (found && line > 0) found->line = static_cast<uint32_t>(line);
    if (found) found->started = true;
    return found;
  }

  [[nodiscard]] std::vector<Raised> chain(uintptr_t exception) const {
    std::vector<Raised> found;
    bool only_context = false;
    while (found.size() < kLongestChain && is_failure(type_of(exception)) &&
           std::ranges::count(found, exception, &Raised::address) == 0) {
      found.push_back({exception, type_name(type_of(exception)), message(exception), stack(exception), only_context});
      const uintptr_t cause = derives_from(type_of(exception), "BaseExceptionGroup")
                                  ? field(field(exception, offsets_.own_fields + kWord), offsets_.tuple_items)
                                  : field(exception, offsets_.cause);
      only_context = cause == 0 && field<uint8_t>(exception, offsets_.suppress_context) == 0;
      exception = only_context ? field(exception, offsets_.context) : cause;
    }
    return found;
  }

 private:
  // 0 for a null object, and where it cannot be read.
  template <class T = uintptr_t>
  static T field(uintptr_t object, size_t offset) {
    T value{};
    return object != 0 && read<Memory>(value, object + offset) ? value : T{};
  }

  [[nodiscard]] uintptr_t type_of(uintptr_t object) const { return field(object, layout_.object.type); }

  [[nodiscard]] std::string type_name(uintptr_t type) const {
    constexpr size_t kLongestName = 128;
    std::string name;
    const uintptr_t start = field(type, layout_.object.type_name);
    for (char next = 0; name.size() < kLongestName && (next = field<char>(start, name.size())) != 0;) name += next;
    return name;
  }

  [[nodiscard]] bool derives_from(uintptr_t type, std::string_view base) const {
    for (size_t count = 0; count < kMostBases && type != 0; ++count, type = field(type, offsets_.type_base)) {
      if (type_name(type) == base) return true;
    }
    return false;
  }

  [[nodiscard]] bool is_failure(uintptr_t type) const {
    constexpr std::array kRequests{"SystemExit", "KeyboardInterrupt", "GeneratorExit", "CancelledError"};
    return derives_from(type, "BaseException") &&
           std::ranges::none_of(kRequests, [&](const char* name) { return derives_from(type, name); });
  }

  // Such a method may keep some of the arguments secret.
  [[nodiscard]] bool has_own_str(uintptr_t type) const {
    uintptr_t base = type;
    for (size_t count = 0; count < kMostBases && (field(base, offsets_.type_flags) & kHeapType) != 0; ++count)
      base = field(base, offsets_.type_base);
    return field(type, offsets_.type_str) != field(base, offsets_.type_str) &&
           !type_name(type).ends_with("RemoteTraceback");
  }

  [[nodiscard]] std::string text(uintptr_t object) const {
    const bool is_string = (field(type_of(object), offsets_.type_flags) & kStringType) != 0;
    return is_string ? text_of(layout_, object, kLongestMessage) : "";
  }

  [[nodiscard]] std::string message(uintptr_t exception) const {
    const uintptr_t type = type_of(exception);
    const uintptr_t tuple = has_own_str(type) ? 0 : field(exception, offsets_.arguments);
    std::string words;
    for (size_t index = 0; index < std::min(field(tuple, layout_.object.length), kMostArguments); ++index) {
      const std::string argument = text(field(tuple, offsets_.tuple_items + index * kWord));
      words += (words.empty() || argument.empty() ? "" : ", ") + argument;
    }
    if (words.empty()) return words;
    if (derives_from(type, "KeyError") && words.find('\n') == std::string::npos) return "'" + words + "'";
    const std::string file =
        derives_from(type, "OSError") ? text(field(exception, offsets_.own_fields + 2 * kWord)) : "";
    return file.empty() ? words : words + ": '" + file + "'";
  }

  [[nodiscard]] std::vector<SourcePosition> stack(uintptr_t exception) const {
    std::vector<uintptr_t> entries;
    for (uintptr_t entry = traceback(exception); entry != 0 && entries.size() < kLongestTraceback;
         entry = field(entry, offsets_.entry_next)) {
      entries.push_back(entry);
    }
    std::vector<SourcePosition> positions;
    for (size_t index = entries.size() - std::min(entries.size(), kMaxDepth); index < entries.size(); ++index) {
      if (std::optional<SourcePosition> found = position(entries[index])) positions.push_back(std::move(*found));
    }
    return positions;
  }

  const Runtime& runtime_;
  const Layout& layout_;
  const ExceptionLayout offsets_;
};

}  // namespace

template <class Memory>
uintptr_t handled_exception(const Runtime& runtime, uintptr_t thread) {
  return Reader<Memory>(runtime).handled(thread);
}

template <class Memory>
std::vector<Raised> read_chain(const Runtime& runtime, uintptr_t exception) {
  return Reader<Memory>(runtime).chain(exception);
}

template uintptr_t handled_exception<OwnMemory>(const Runtime&, uintptr_t);
template uintptr_t handled_exception<ForeignMemory>(const Runtime&, uintptr_t);
template std::vector<Raised> read_chain<OwnMemory>(const Runtime&, uintptr_t);
template std::vector<Raised> read_chain<ForeignMemory>(const Runtime&, uintptr_t);

uintptr_t traceback_of(const Runtime& runtime, uintptr_t exception) {
  return Reader<OwnMemory>(runtime).traceback(exception);
}

std::optional<SourcePosition> catcher_of(const Runtime& runtime, uintptr_t exception) {
  return Reader<OwnMemory>(runtime).position(traceback_of(runtime, exception));
}

}  // namespace ncclguard::callsite::python
