#include "symbols/names.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <csetjmp>

#define HAVE_DECL_BASENAME 1  // or libiberty declares one that conflicts with the C library's
#include <libiberty/demangle.h>

namespace ncclguard::symbols {
namespace {

// CUTLASS's names run to several thousand bytes, where the C++ runtime's own demangler gives up at one thousand.
constexpr size_t kLongestMangled = 12'000;
// Substitutions nest, so a short name can stand for an endless one.
constexpr size_t kLongestDemangled = 256'000;
constexpr size_t kLongestPart = 120;
constexpr size_t kShortArguments = 28;

struct Output {
  std::string text;
  std::jmp_buf too_long;
};

// The demangler keeps all its state on the stack, so it may be left by a jump.
bool demangle_into(Output& output, const char* mangled) {
  if (setjmp(output.too_long) != 0) return false;
  const auto append = [](const char* piece, size_t length, void* argument) {
    Output& into = *static_cast<Output*>(argument);
    if (into.text.size() + length > kLongestDemangled) std::longjmp(into.too_long, 1);
    into.text.append(piece, length);
  };
  return cplus_demangle_v3_callback(mangled, DMGL_PARAMS | DMGL_ANSI | DMGL_NO_RECURSE_LIMIT, append, &output) != 0;
}

bool opens(char c) { return c == '<' || c == '(' || c == '{' || c == '['; }
bool closes(char c) { return c == '>' || c == ')' || c == '}' || c == ']'; }

// One past the bracket that closes the one at `at`.
size_t skip_brackets(std::string_view text, size_t at) {
  for (int depth = 0; at < text.size(); ++at) {
    if (opens(text[at])) ++depth;
    if (closes(text[at]) && --depth == 0) return at + 1;
  }
  return at;
}

std::string without_anonymous_namespaces(std::string_view text) {
  constexpr std::string_view kAnonymous = "(anonymous namespace)::";
  std::string kept;
  for (size_t at = 0; (at = text.find(kAnonymous)) != std::string_view::npos;) {
    kept += text.substr(0, at);
    text.remove_prefix(at + kAnonymous.size());
  }
  return kept += text;
}

struct Parts {
  std::string name;
  std::string arguments;  // of the function's own template
};

size_t operator_length(std::string_view rest) {
  if (rest.starts_with("()") || rest.starts_with("[]")) return 2;
  return std::min(rest.size(), rest.find_first_not_of("<>=+-*/%&|^!~,"));
}

Parts split(std::string_view name) {
  const std::string text = without_anonymous_namespaces(demangle(name));
  // Driver calls and Triton's kernels have no signature, and their names are whole as they stand.
  if (text.find_first_of("(<") == std::string::npos) return {text, {}};
  Parts parts;
  for (size_t at = 0; at < text.size();) {
    const char c = text[at];
    const size_t next = opens(c) ? skip_brackets(text, at) : at + 1;
    if (c == '(' && text.compare(next, 2, "::") != 0 && text.compare(next, 8, " const::") != 0 && !parts.name.empty()) {
      break;
    }
    if (c == '<') parts.arguments = text.substr(at + 1, next - at - 2);
    if (c == '{') parts.name += "{lambda}";
    if (c == ':') parts.arguments.clear();
    if (c == ' ' && text.compare(at, 8, " const::") == 0) {
      at += std::string_view(" const").size();
      continue;
    }
    if (c == ' ') parts = {};  // that was the return type
    if (c != ' ' && !opens(c)) parts.name += c;
    at = next;
    if (parts.name == "operator" || parts.name.ends_with(":operator")) {
      const size_t length = operator_length(std::string_view(text).substr(at));
      parts.name += text.substr(at, length);
      at += length;
    }
  }
  if (parts.name.empty()) parts.name = text;
  return parts;
}

// Types, and the adapters that PyTorch wraps an operation in.
bool says_nothing(std::string_view qualified, std::string_view word) {
  static constexpr std::array<std::string_view, 22> kWords{
      "void",     "bool",   "char",  "short",      "int",        "long",         "unsigned",      "signed",
      "float",    "double", "const", "true",       "false",      "ReduceOp",     "BinaryFunctor", "AUnaryFunctor",
      "operator", "half",   "dim3",  "OpaqueType", "TensorInfo", "BUnaryFunctor"};
  static constexpr std::array<std::string_view, 8> kPrefixes{
      "__", "gpu_", "opmath_", "func_wrapper", "OffsetCalculator", "TrivialOffset", "Load", "Store"};
  return word.empty() || std::isdigit(static_cast<unsigned char>(word[0])) != 0 || qualified.starts_with("std::") ||
         qualified.starts_with("c10::") || qualified.starts_with("cute::") || qualified.starts_with("at::detail::") ||
         word.ends_with("Metadata") || std::find(kWords.begin(), kWords.end(), word) != kWords.end() ||
         std::any_of(kPrefixes.begin(), kPrefixes.end(), [&](auto prefix) { return word.starts_with(prefix); });
}

std::string_view operation_in(std::string_view arguments) {
  for (size_t at = 0; at < arguments.size();) {
    if (arguments[at] == '(' || arguments[at] == '{') {
      at = skip_brackets(arguments, at);
      continue;
    }
    size_t end = at;
    while (end < arguments.size() && (is_word_character(arguments[end]) || arguments[end] == ':')) ++end;
    const std::string_view qualified = arguments.substr(at, end - at);
    const std::string_view word = qualified.substr(qualified.rfind(':') + 1);
    if (!says_nothing(qualified, word)) return word;
    at = std::max(end, at + 1);
  }
  return {};
}

// "128, 4" of "128, 4, Functor".
std::string_view leading_numbers(std::string_view arguments) {
  size_t end = 0;
  for (size_t at = 0; at < arguments.size() && std::isdigit(static_cast<unsigned char>(arguments[at])) != 0;) {
    end = std::min(arguments.size(), arguments.find(',', at));
    at = end + 2;
  }
  return arguments.substr(0, end);
}

std::string cut(std::string_view text, size_t longest = kLongestPart) {
  return text.size() <= longest ? std::string(text) : std::string(text.substr(0, longest)) + "...";
}

}  // namespace

std::string demangle(std::string_view name) {
  std::string_view mangled = name;
  // With relocatable device code, nvcc puts a prefix of its own before the name of a static kernel.
  if (const size_t at = name.find("__Z"); name.starts_with("__nv_static_") && at != std::string_view::npos) {
    mangled.remove_prefix(at + 1);
  }
  Output output;
  if (!mangled.starts_with("_Z") || mangled.size() > kLongestMangled ||
      !demangle_into(output, std::string(mangled).c_str())) {
    return std::string(name);
  }
  return std::move(output.text);
}

std::string short_name(std::string_view name) {
  const Parts parts = split(name);
  if (parts.arguments.empty()) return cut(parts.name);
  std::string kept(parts.arguments.size() <= kShortArguments ? parts.arguments : std::string());
  if (kept.empty()) {
    kept = cut(leading_numbers(parts.arguments), kShortArguments);
    const std::string_view operation = operation_in(parts.arguments);
    kept += (kept.empty() || operation.empty() ? "" : ", ") + cut(operation);
  }
  while (kept.ends_with(' ')) kept.pop_back();
  return cut(parts.name) + "<" + (kept.empty() ? "..." : kept) + ">";
}

std::string plain_name(std::string_view name) { return split(name).name; }

}  // namespace ncclguard::symbols
