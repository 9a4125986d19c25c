// A verb of the ncclguard program. Each has a file of its own and a line in verbs.def.
#pragma once

#include <map>
#include <stdexcept>
#include <string>
#include <vector>

namespace ncclguard::cli {

// Ends the program with "ncclguard: WHAT" and status 2.
struct Refusal : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Flag {
  std::string name;   // without the dashes
  std::string value;  // what help calls its value; empty for a switch
  std::string help;
  std::vector<std::string> choices;  // if any, the values that it takes
  char letter = 0;                   // its short form
  std::string alone;                 // the value that it has unless 0 or 1 follows; for verbs that take a command
};

struct Arguments {
  std::map<std::string, std::string> flags;  // those given; a switch has an empty value
  std::vector<std::string> operands;

  bool has(const std::string& flag) const { return flags.contains(flag); }
  std::string get(const std::string& flag, const std::string& fallback = {}) const {
    return has(flag) ? flags.at(flag) : fallback;
  }
  int number(const std::string& flag, int fallback) const;  // refuses anything but a whole number from 0
};

struct Verb {
  std::string name;
  std::string summary;
  std::vector<Flag> flags;
  std::string operands;  // what help calls them; empty where it takes none
  std::string operands_help;
  bool takes_command = false;  // everything from its first operand on is left as it is
  int (*run)(const Arguments&) = nullptr;
  std::vector<std::string> operand_choices;  // what the shell offers in place of file names
};

#define VERB(function) Verb function();
#include "cli/verbs.def"
#undef VERB

// In the order of --help.
std::vector<Verb> all_verbs();

inline constexpr const char* kPurpose = "Says which kernel, rank and source line made a GPU job fail.";
inline constexpr const char* kHowToStart =
    "Start with `ncclguard demo`, or `ncclguard run -- YOUR COMMAND` and then `ncclguard report`.";
inline constexpr const char* kExitStatuses =
    "Exit status of report: 0 nothing found, 1 a finding, 2 bad usage or nothing readable, 3 inconclusive.";

// Writes to standard output, and refuses if that fails.
void print(const std::string& text);

// Writes "ncclguard: MESSAGE" to standard error, made printable. A closed one is no failure.
void warn(const std::string& message);

}  // namespace ncclguard::cli
