#include "cli/verb.h"

#include <fmt/format.h>

#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstring>

#include "ncclguard/settings.h"

#include "report/printable.h"

namespace ncclguard::cli {

int Arguments::number(const std::string& flag, int fallback) const {
  if (!has(flag)) return fallback;
  const settings::Value value = settings::parse_whole(get(flag), INT_MAX);
  if (!value) throw Refusal(fmt::format("--{} takes a whole number, not '{}'", flag, get(flag)));
  return static_cast<int>(*value);
}

std::vector<Verb> all_verbs() {
  return {
#define VERB(function) function(),
#include "cli/verbs.def"
#undef VERB
  };
}

void print(const std::string& text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw Refusal(fmt::format("cannot write the output: {}", std::strerror(errno)));
  }
}

void warn(const std::string& message) { std::fprintf(stderr, "ncclguard: %s\n", report::printable(message).c_str()); }

}  // namespace ncclguard::cli
