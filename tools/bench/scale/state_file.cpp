#include "bench/scale/state_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>
#include <utility>

#include "ncclguard/format/state.h"
#include "ncclguard/format/state_sum.h"

namespace ncclguard::bench {
namespace {

// It keeps every frame, so sites need no new numbers.
class Writer {
 public:
  explicit Writer(const dossier::Process& process) : process_(process) {}

  template <class Records>
  void section(const Records& records, size_t most = SIZE_MAX) {
    std::vector<std::string> rows;
    for (auto record : std::span(records).last(std::min(most, records.size()))) {
      format::state::columns(*this, record);
      rows.push_back(fmt::format("[{}]", fmt::join(std::exchange(columns_, {}), ",")));
    }
    body_ += fmt::format(R"(,"{}":[{}])", format::state::key(Records::value_type::kSection), fmt::join(rows, ","));
  }

  std::string whole() const {
    const format::Process& self = process_.self;
    const std::string start = fmt::format(
        R"({}1,"seq":1,"rank":{},"time":{},"wall_offset_ns":{},"started":{},"texts":[{}]{})", format::state::kOpening,
        self.rank, self.alive, self.wall_offset_ns, self.started, fmt::join(texts_, ","), body_);
    return fmt::format("{}{}{:08x}{}\n", start, format::state::kSumKey, format::state::sum(start),
                       format::state::kClosing);
  }

  template <class Number>
  void number(Number value) {
    columns_.push_back(std::to_string(static_cast<int64_t>(value)));
  }
  void bits(uint64_t value) { columns_.push_back(fmt::format(R"("{:x}")", value)); }
  void time(format::Nanos value) { number(value == 0 ? 0 : 1 + (process_.self.alive - value) / 1000); }
  void site(format::Site value) { number(value); }
  void name(const char* field) { columns_.push_back(fmt::format(R"("{}")", field)); }
  void uuid(std::span<const uint8_t> bytes) { columns_.push_back(fmt::format(R"("{:02x}")", fmt::join(bytes, ""))); }
  void text(format::Text reference) {
    const std::string quoted = fmt::format(R"("{}")", process_.text(reference));
    if (reference != 0 && std::ranges::count(texts_, quoted) == 0) texts_.push_back(quoted);
    number(reference == 0 ? 0 : 1 + std::ranges::find(texts_, quoted) - texts_.begin());
  }

 private:
  const dossier::Process& process_;
  std::vector<std::string> columns_;
  std::vector<std::string> texts_;
  std::string body_;
};

}  // namespace

std::string state_file_of(const dossier::Process& process) {
  constexpr size_t kCollectives = 18;
  Writer writer(process);
  writer.section(std::vector{process.self});
  writer.section(std::vector{process.coverage});
  writer.section(std::vector{process.pace});
  writer.section(process.incidents);
  writer.section(process.contexts);
  writer.section(process.streams);
  writer.section(process.communicators);
  writer.section(process.collectives, kCollectives);
  writer.section(process.steps, 2 * format::kStepsPerStride);
  writer.section(process.history().launches, 1);
  writer.section(process.history().thread_stacks, 1);
  writer.section(process.history().frames);
  return writer.whole();
}

}  // namespace ncclguard::bench
