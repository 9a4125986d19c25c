// Passwords in commands, where no name says so: curl -u me:X and ['sshpass', '-p', 'X'].
#pragma once

#include "ncclguard/secrets/shapes.h"

namespace ncclguard::secrets {

struct PasswordFlag {
  std::string_view program;
  std::string_view flag;
  bool after_user = false;  // the value is user:password
};

inline constexpr PasswordFlag kPasswordFlags[] = {
    {"curl", "-u", true}, {"curl", "--user", true}, {"curl", "--proxy-user", true}, {"sshpass", "-p"},
    {"mysql", "-p"},      {"redis-cli", "-a"},      {"docker login", "-p"},         {"'docker', 'login'", "-p"},
};

constexpr bool is_after_program(std::string_view text, size_t at, std::string_view program) {
  constexpr size_t kReach = 1024;
  const std::string_view before = slice(text, at - std::min(at, kReach), at);
  const size_t start = before.rfind(program);
  return start != kNowhere && is_one_of(char_at(before, start + program.size()), " ,'\"");
}

// `at` is a flag's first dash.
constexpr Range flag_password_at(const Input& input, size_t at) {
  const std::string_view text = input.text;
  if (!is_one_of(char_at(text, at - 1), " '\"")) return {};
  for (const auto& [program, flag, after_user] : kPasswordFlags) {
    if (!slice(text, at).starts_with(flag) || !is_after_program(text, at, program)) continue;
    size_t start = run_end(text, at + flag.size(), [](char c) { return is_one_of(c, " ,='\""); });
    if (char_at(text, start) == '-') continue;
    const char before = text[start - 1];
    const size_t end = run_end(text, start, [&](char c) { return is_quote(before) ? c != before : is_unquoted(c); });
    if (after_user) start = run_end(slice(text, 0, end), start, [](char c) { return c != ':'; }) + 1;
    if (is_secret(Name::kPassword, slice(text, start, end))) return {start, end};
  }
  return {};
}

// `at` opens (AUTH me X), as a Redis client quotes a command that failed.
constexpr Range redis_password_at(const Input& input, size_t at) {
  constexpr std::string_view kCommand = "(AUTH ";
  if (input.code || !slice(input.text, at).starts_with(kCommand)) return {};
  return {at + kCommand.size(), run_end(input.text, at, [](char c) { return c != ')' && c != '\n'; })};
}

}  // namespace ncclguard::secrets
