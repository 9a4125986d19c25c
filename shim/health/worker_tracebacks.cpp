#include "health/worker_tracebacks.h"

#include "safe/files.h"

namespace ncclguard::health {
namespace {

using callsite::python::Raised;
using callsite::python::SourcePosition;

constexpr std::string_view kHeading = "Traceback (most recent call last):";
constexpr size_t kNowhere = std::string_view::npos;

// `  File "PATH", line N, in FUNCTION`
std::optional<SourcePosition> parse_frame(std::string_view line) {
  constexpr std::string_view kFile = "  File \"";
  constexpr std::string_view kLine = "\", line ";
  constexpr std::string_view kIn = ", in ";
  const size_t number = line.rfind(kLine);
  const size_t function = line.find(kIn, number);
  if (!line.starts_with(kFile) || number < kFile.size() || function == kNowhere) return std::nullopt;
  return SourcePosition{std::string(line.substr(kFile.size(), number - kFile.size())),
                        std::string(line.substr(function + kIn.size())),
                        static_cast<uint32_t>(safe::leading_number(line.substr(number + kLine.size())).value_or(0))};
}

// What is left of the text is its introduction, and the worker's own "Type: text".
std::vector<SourcePosition> take_frames(std::string& message) {
  const size_t heading = message.rfind(kHeading);
  if (heading == kNowhere) return {};
  std::vector<SourcePosition> frames;
  std::string_view rest = std::string_view(message).substr(message.find('\n', heading) + 1);
  for (size_t end = 0; rest.starts_with(' ') && (end = rest.find('\n')) != kNowhere; rest.remove_prefix(end + 1)) {
    if (std::optional<SourcePosition> frame = parse_frame(rest.substr(0, end))) frames.push_back(std::move(*frame));
  }
  const size_t first_break = message.find('\n');
  const std::string introduction =
      first_break < heading && first_break != 0 ? message.substr(0, first_break) + " " : "";
  if (!frames.empty()) message = introduction + std::string(rest.substr(0, rest.find_last_not_of('\n') + 1));
  return frames;
}

}  // namespace

bool follow_into_workers(std::vector<Raised>& chain) {
  bool any = false;
  for (size_t index = 0; index < chain.size(); ++index) {
    const std::vector<SourcePosition> frames = take_frames(chain[index].message);
    if (frames.empty()) continue;
    any = true;
    // A pool raises the worker's exception again, with a stand-in for the traceback as its cause.
    if (index != 0 && chain[index].type.ends_with("RemoteTraceback")) chain.resize(index--);
    chain[index].stack.insert(chain[index].stack.end(), frames.begin(), frames.end());
  }
  return any;
}

}  // namespace ncclguard::health
