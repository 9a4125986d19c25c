#include "dossier/logs.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <vector>

#include "dossier/state_record.h"
#include "ncclguard/format/state.h"
#include "ncclguard/format/state_sum.h"

namespace ncclguard::dossier {
namespace {

namespace state = format::state;
using Mended = std::optional<std::string>;

constexpr size_t kLongestPrefix = 16 << 10;  // it may hold pieces of other ranks' records
constexpr size_t kReach = 128 << 10;         // of other ranks' output between the pieces of a record
constexpr auto kNowhere = std::string_view::npos;

std::string_view first_line(std::string_view text) { return text.substr(0, text.find('\n')); }

bool is_intact(std::string_view text) {
  const size_t key = text.find(state::kSumKey);
  if (key == kNowhere) return false;
  const uint32_t sum = state::sum(text.substr(0, key));
  return text.substr(key).starts_with(
      fmt::format("{}{:0{}x}{}", state::kSumKey, sum, state::kSumDigits, state::kClosing));
}

Mended if_intact(std::string text) { return is_intact(text) ? Mended(std::move(text)) : std::nullopt; }

// The contents of the JSON string that `text` begins inside.
std::string unquote(std::string_view text) {
  size_t end = 0;
  while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2 : 1;
  const auto value = nlohmann::json::parse('"' + std::string(text.substr(0, end)) + '"', nullptr, false);
  return value.is_string() ? value.get<std::string>() : std::string();
}

// `srun --label` prints a long line as several, each after the task's number.
Mended join_labelled_lines(std::string_view prefix, std::string_view rest) {
  const size_t end = prefix.find_first_not_of(" 0123456789");
  if (end == 0 || end == kNowhere || !prefix.substr(end).starts_with(": ")) return std::nullopt;
  const std::string label = fmt::format("\n{}: ", prefix.substr(0, end));
  std::string record(first_line(rest));
  for (size_t at = rest.find(label); at != kNowhere && record.size() < state::kLongestLine; at = rest.find(label, at)) {
    at += label.size();
    record += first_line(rest.substr(at));
    if (is_intact(record)) return record;
  }
  return std::nullopt;
}

// `mpirun --tag-output` begins each piece that it has read with "[JOB,RANK]<stderr>:", in the middle of a line too.
Mended join_tagged_pieces(std::string_view prefix, std::string_view rest) {
  const size_t stream = prefix.rfind("]<stderr>:");
  const size_t start = stream == kNowhere ? kNowhere : prefix.rfind('[', stream);
  if (start == kNowhere) return std::nullopt;
  const std::string_view tag = prefix.substr(start, prefix.find(':', stream) + 1 - start);
  const size_t second = rest.find(tag);
  if (second == kNowhere) return std::nullopt;
  const std::string_view first = rest.substr(0, rest.rfind('[', rest.find("]<std")));
  return if_intact(std::string(first_line(first)).append(first_line(rest.substr(second + tag.size()))));
}

// srun passes on a task's output in whole lines, and a longer line in pieces of 1,024 bytes. Without labels only the
// sum can tell which are one task's, so this tries the nearest in every order-keeping choice.
Mended join_bare_pieces(std::string_view prefix, std::string_view rest) {
  constexpr size_t kPiece = 1024;
  constexpr size_t kMostPieces = 12;
  const size_t first = kPiece - (prefix.size() + state::kLinePrefix.size()) % kPiece;
  std::vector<std::string> starts{std::string(rest.substr(0, first))};
  size_t pieces = 0;
  for (size_t at = first; at < rest.size() && pieces < kMostPieces;) {
    const std::string_view piece = first_line(rest.substr(at, kPiece));
    const bool whole = piece.size() == kPiece;
    at += whole ? kPiece : piece.size() + 1;
    if (piece.find(state::kOpening) != kNowhere || !(whole || piece.ends_with(state::kClosing.back()))) continue;
    ++pieces;
    for (size_t index = starts.size(); index-- > 0;) {
      std::string longer = starts[index] + std::string(piece);
      if (is_intact(longer)) return longer;
      if (whole && longer.size() < state::kLongestLine) starts.push_back(std::move(longer));
    }
  }
  return std::nullopt;
}

}  // namespace

void LogScanner::feed(std::string_view piece) {
  pending_ += piece;
  if (pending_.size() > 4 * kReach) scan(pending_.size() - kReach);
}

void LogScanner::finish() { scan(pending_.size()); }

void LogScanner::scan(size_t limit) {
  const std::string_view text = pending_;
  for (size_t at = text.find(state::kLinePrefix, scanned_); at < limit; at = text.find(state::kLinePrefix, at + 1)) {
    const size_t from = at - std::min(at, kLongestPrefix);
    const std::string_view before = text.substr(from, at - from);
    take(before.substr(before.rfind('\n') + 1), text.substr(at + state::kLinePrefix.size(), kReach));
  }
  scanned_ = std::min(limit, kLongestPrefix);
  pending_.erase(0, limit - scanned_);
}

void LogScanner::take(std::string_view prefix, std::string_view rest) {
  constexpr std::string_view kEscapedOpening = R"({\"state\":)";
  const bool escaped = rest.starts_with(kEscapedOpening);
  if (!escaped && !rest.starts_with(state::kOpening)) return;
  const std::string_view raw = first_line(rest.substr(0, kLongestRecord));
  const std::string line = escaped ? unquote(raw) : std::string(raw);
  if (is_intact(line) || (!escaped && rest.find(state::kSumKey) == kNowhere)) return found_(line);
  for (const auto join : {join_labelled_lines, join_tagged_pieces, join_bare_pieces}) {
    if (const Mended record = join(prefix, rest)) return found_(*record);
  }
  // One without a sum is cut short, which the parser will say, or from a shim that wrote none.
  if (line.find(state::kSumKey) == kNowhere) return found_(line);
  ++garbled_;
}

}  // namespace ncclguard::dossier
