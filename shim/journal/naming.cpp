#include "journal/naming.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>

#include "journal/journal.h"
#include "ncclguard/folders.h"

namespace ncclguard::journal {
namespace {

constexpr size_t kLongestLabel = 64;
constexpr std::string_view kShape = "00000000T000000Z-";  // how a process's name begins

bool is_digit(char c) { return c >= '0' && c <= '9'; }

// A label can neither leave its folder, nor hide, nor pass for an option.
void write_label(safe::Writer& out, std::string_view label) {
  for (size_t at = 0; at < std::min(label.size(), kLongestLabel); ++at) {
    const char c = label[at];
    const bool plain = is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
    out << (plain || (at > 0 && (c == '.' || c == '-')) ? c : '_');
  }
}

}  // namespace

void write_job_name(safe::Writer& out, const format::Process& process) {
  write_label(out, process.job != 0 ? text(process.job) : folders::kUnlabelledJob);
}

bool is_job_name(std::string_view name, std::string_view label) {
  safe::Buffer<kLongestLabel + 16> usual;
  write_label(usual, label);
  return name == usual.view() || name == (usual << "-u" << geteuid()).view();
}

void write_process_name(safe::Writer& out, const format::Process& process) {
  write_utc(out, process.started + static_cast<uint64_t>(process.wall_offset_ns));
  write_label(out << '-', text(process.node));
  if (process.rank >= 0) out << "-r" << process.rank;
  out << "-p" << process.pid;
}

// The end counts too, since people keep a folder by adding to its name.
bool is_process_name(std::string_view name) {
  constexpr std::string_view kNumbers = "-0123456789";  // the pid, and a namesake's number
  std::string_view stem = name;
  stem.remove_suffix(name.size() - (name.find_last_not_of(kNumbers) + 1));
  return stem.size() > kShape.size() && stem.ends_with("-p") &&
         std::equal(kShape.begin(), kShape.end(), name.begin(),
                    [](char shape, char c) { return shape == '0' ? is_digit(c) : shape == c; });
}

std::string_view pid_on_same_node(std::string_view name, const format::Process& process) {
  safe::Buffer<kLongestLabel + 2> node;
  write_label(node, text(process.node));
  name.remove_prefix(kShape.size());
  if (!name.starts_with(node.view())) return {};
  name.remove_prefix(node.size());
  if (name.starts_with("-r")) name.remove_prefix(std::min(name.find_first_not_of("0123456789", 2), name.size()));
  if (!name.starts_with("-p")) return {};
  name.remove_prefix(2);
  return {name.data(), std::min(name.find('-'), name.size())};
}

void write_utc(safe::Writer& out, uint64_t wall_time) {
  namespace chrono = std::chrono;
  const chrono::sys_time<chrono::nanoseconds> time{chrono::nanoseconds(wall_time)};
  const auto day = chrono::floor<chrono::days>(time);
  const chrono::year_month_day date{day};
  const chrono::hh_mm_ss clock{time - day};
  const auto two = [](auto value) { return safe::padded(static_cast<uint64_t>(value), 2); };
  out << static_cast<int>(date.year()) << two(static_cast<unsigned>(date.month()))
      << two(static_cast<unsigned>(date.day())) << 'T' << two(clock.hours().count()) << two(clock.minutes().count())
      << two(clock.seconds().count()) << 'Z';
}

}  // namespace ncclguard::journal
