#include "analysis/fault/assertion.h"

#include <cctype>
#include <charconv>

#include "symbols/files.h"
#include "symbols/names.h"

namespace ncclguard::diagnosis {
namespace {

using symbols::base_name, symbols::is_word_character;

constexpr size_t kNowhere = std::string_view::npos;
constexpr size_t kShortestTellingWord = 4;

// PyTorch reports an assert in a lambda as "operator()", so only its file tells which kernel runs that lambda.
struct LambdaHome {
  std::string_view file;
  std::string_view kernel;
};
constexpr LambdaHome kLambdaHomes[] = {
    {"IndexKernel.cu", "index_elementwise_kernel"},
    {"ScatterGatherKernel.cu", "_scatter_gather_elementwise_kernel"},
    {"Loss.cu", "binary_cross_entropy"},
};

// Reads the "1,2,3" that follows `label`.
std::optional<Index> index_after(std::string_view text, std::string_view label) {
  const size_t start = text.find(label);
  if (start == kNowhere) return std::nullopt;
  const char* at = text.data() + start + label.size();
  const char* const end = text.data() + text.size();
  Index index{};
  for (uint32_t& value : index) {
    const auto [next, error] = std::from_chars(at, end, value);
    if (error != std::errc() || next == end) return std::nullopt;
    at = next + 1;
  }
  return index;
}

// `head` is "FILE:LINE: FUNCTION" or "FILE:LINE". A function's name has colons of its own, but none before a digit.
void parse_place(std::string_view head, Assertion& assertion) {
  for (size_t colon = head.find(':'); colon != kNowhere; colon = head.find(':', colon + 1)) {
    const auto [next, error] = std::from_chars(head.data() + colon + 1, head.data() + head.size(), assertion.line);
    if (error != std::errc()) continue;
    assertion.file = head.substr(0, colon);
    const std::string_view rest = head.substr(static_cast<size_t>(next - head.data()));
    if (rest.starts_with(": ")) assertion.function = rest.substr(2);
    return;
  }
}

// "scale" for "void ops::(anonymous namespace)::scale<float>(T *) [with T = float]".
std::string_view bare_name(std::string_view function) {
  constexpr std::string_view kAnonymous = "(anonymous namespace)";
  std::string_view name;
  int depth = 0;
  for (size_t at = 0; at < function.size();) {
    const std::string_view rest = function.substr(at);
    if (rest.starts_with(kAnonymous)) {
      at += kAnonymous.size();
    } else if (is_word_character(rest[0])) {
      const auto length =
          static_cast<size_t>(std::find_if_not(rest.begin(), rest.end(), is_word_character) - rest.begin());
      if (depth == 0) name = rest.substr(0, length);
      at += length;
    } else if (rest[0] == '(' && depth == 0) {
      break;
    } else {
      depth += static_cast<int>(rest[0] == '<') - static_cast<int>(rest[0] == '>');
      ++at;
    }
  }
  return name;
}

std::string lower_case_letters(std::string_view text) {
  std::string letters;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (std::isalpha(byte) != 0) letters += static_cast<char>(std::tolower(byte));
  }
  return letters;
}

bool is_lambda_of(const Assertion& assertion, std::string_view kernel) {
  if (!contains(assertion.function, "operator()") && !contains(assertion.function, "lambda")) return false;
  if (contains(kernel, "::" + std::string(bare_name(assertion.function)) + "(") && contains(kernel, "lambda") &&
      bare_name(assertion.function) != "operator") {
    return true;
  }
  return std::any_of(std::begin(kLambdaHomes), std::end(kLambdaHomes), [&](const LambdaHome& home) {
    return base_name(assertion.file) == home.file && contains(kernel, home.kernel);
  });
}

bool file_recurs_in(std::string_view path, std::string_view kernel) {
  const std::string_view name = base_name(path);
  std::string stem = lower_case_letters(name.substr(0, name.find('.')));
  stem.resize(std::min(stem.size(), stem.find("kernel")));
  return stem.size() >= kShortestTellingWord && contains(lower_case_letters(kernel), stem);
}

template <class Size>
bool within(const std::optional<Index>& index, const Size (&size)[3]) {
  return !index || size[0] == 0 || ((*index)[0] < size[0] && (*index)[1] < size[1] && (*index)[2] < size[2]);
}

}  // namespace

Assertion parse_assertion(std::string_view text) {
  constexpr std::string_view kBlock = ": block: [";
  constexpr std::string_view kOpening = "Assertion `";
  constexpr std::string_view kClosing = "` failed.";
  Assertion assertion;
  assertion.text = text.substr(0, text.find_last_not_of('\n') + 1);
  const size_t opening = text.find(kOpening);
  const std::string_view head = text.substr(0, opening);
  parse_place(head.substr(0, head.find(kBlock)), assertion);
  assertion.block = index_after(head, kBlock);
  assertion.thread = index_after(head, "thread: [");
  if (opening != kNowhere) {
    const std::string_view rest = text.substr(opening + kOpening.size());
    assertion.condition = rest.substr(0, rest.rfind(kClosing));
  }
  return assertion;
}

Fit fit(const Assertion& assertion, std::string_view demangled_kernel) {
  if (bare_name(demangled_kernel).empty()) return Fit::kNothing;
  if (bare_name(assertion.function) == bare_name(demangled_kernel) || is_lambda_of(assertion, demangled_kernel)) {
    return Fit::kInside;
  }
  if (assertion.file.ends_with(".py") && demangled_kernel.starts_with("triton_")) return Fit::kTriton;
  return file_recurs_in(assertion.file, demangled_kernel) ? Fit::kAlike : Fit::kNothing;
}

bool has_thread(const format::KernelShape& shape, const std::optional<Index>& block,
                const std::optional<Index>& thread) {
  return within(block, shape.grid) && within(thread, shape.block);
}

}  // namespace ncclguard::diagnosis
