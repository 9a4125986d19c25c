#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>

#include "cli/verb.h"
#include "verdict/verdict.h"

namespace ncclguard::cli {
namespace {

// Takes the job's command off the end of `words`, so that the parser never sees or rewrites it.
std::vector<std::string> take_command(const Verb& verb, std::vector<std::string>& words) {
  auto word = words.begin() + 1;
  while (word != words.end() && word->starts_with('-') && *word != "--") {
    const auto flag =
        std::find_if(verb.flags.begin(), verb.flags.end(), [&](const Flag& each) { return *word == "--" + each.name; });
    bool has_value = flag != verb.flags.end() && !flag->value.empty() && word + 1 != words.end();
    if (flag != verb.flags.end() && !flag->alone.empty() && !(has_value && (word[1] == "0" || word[1] == "1"))) {
      *word += "=" + flag->alone;
      has_value = false;
    }
    word += has_value ? 2 : 1;
  }
  std::vector<std::string> command(word != words.end() && *word == "--" ? word + 1 : word, words.end());
  words.erase(word, words.end());
  return command;
}

void declare(CLI::App& app, const Verb& verb, Arguments& arguments) {
  CLI::App& command = *app.add_subcommand(verb.name, verb.summary);
  for (const Flag& flag : verb.flags) {
    const std::string names = (flag.letter != 0 ? std::string{'-', flag.letter, ','} : "") + "--" + flag.name;
    const auto keep = [&arguments, &flag](const std::string& value) { arguments.flags[flag.name] = value; };
    if (flag.value.empty()) {
      command.add_flag_callback(
          names, [keep] { keep(""); }, flag.help);
      continue;
    }
    CLI::Option& option = *command.add_option_function<std::string>(names, keep, flag.help);
    option.type_name(flag.value)->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
    if (!flag.choices.empty()) option.check(CLI::IsMember(flag.choices));
  }
  if (!verb.operands.empty()) command.add_option(verb.operands, arguments.operands, verb.operands_help)->type_name("");
}

int dispatch(std::vector<std::string> words) {
  const std::vector<Verb> verbs = all_verbs();
  CLI::App app(kPurpose, "ncclguard");
  app.set_version_flag("--version", "ncclguard " NCCLGUARD_VERSION);
  Arguments arguments;
  for (const Verb& verb : verbs) declare(app, verb, arguments);
  app.footer(std::string(kHowToStart) + "\n" + kExitStatuses)->require_subcommand(0, 1);

  if (words.empty()) {
    std::fputs(app.help().c_str(), stderr);
    return diagnosis::kUnusable;
  }
  if (words.front() == "help") {
    words.erase(words.begin());
    words.emplace_back("--help");
  }
  const auto verb =
      std::find_if(verbs.begin(), verbs.end(), [&](const Verb& each) { return each.name == words.front(); });
  if (verb == verbs.end() && !words.front().starts_with('-')) {
    throw Refusal("'" + words.front() + "' is not a verb; `ncclguard --help` lists them");
  }
  const bool takes_command = verb != verbs.end() && verb->takes_command;
  const std::vector<std::string> command = takes_command ? take_command(*verb, words) : std::vector<std::string>();
  try {
    app.parse(std::vector<std::string>(words.rbegin(), words.rend()));
  } catch (const CLI::Success& success) {
    return app.exit(success);
  }
  if (verb == verbs.end()) throw Refusal("name a verb first; `ncclguard --help` lists them");
  if (takes_command) arguments.operands = command;
  return verb->run(arguments);
}

}  // namespace
}  // namespace ncclguard::cli

int main(int argc, char** argv) {
  try {
    return ncclguard::cli::dispatch({argv + std::min(argc, 1), argv + argc});
  } catch (const std::exception& error) {
    ncclguard::cli::warn(error.what());
    return ncclguard::diagnosis::kUnusable;
  }
}
