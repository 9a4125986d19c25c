#include <fmt/format.h>

#include "cli/verb.h"
#include "ncclguard/settings.h"

namespace ncclguard::cli {
namespace {

// One line of roff that shows the text as it is.
std::string roff(std::string_view text) {
  std::string line = "\\&";
  for (const char each : text) {
    switch (each) {
      case '\\':
        line += "\\e";
        break;
      case '-':
        line += "\\-";
        break;
      case '`':
        line += "\\(ga";
        break;
      case '~':
        line += "\\(ti";
        break;
      default:
        line += each;
    }
  }
  return line;
}

std::string item(std::string_view term, std::string_view value, std::string_view text) {
  return fmt::format(".TP\n\\fB{}\\fR \\fI{}\\fR\n{}\n", roff(term), roff(value), roff(text));
}

std::string describe(const Verb& verb) {
  std::string text = fmt::format(".SS {}\n{}.\n", roff("ncclguard " + verb.name), roff(verb.summary));
  if (!verb.operands.empty()) text += item(verb.operands, "", verb.operands_help);
  for (const Flag& flag : verb.flags) {
    const std::string names = (flag.letter != 0 ? fmt::format("-{}, --", flag.letter) : "--") + flag.name;
    text += item(names, flag.choices.empty() ? flag.value : fmt::format("{}", fmt::join(flag.choices, "|")), flag.help);
  }
  return text;
}

int print_page(const Arguments& /*arguments*/) {
  std::string page = fmt::format(R"(.TH NCCLGUARD 1 "" "ncclguard {}"
.nh
.ad l
.SH NAME
ncclguard \- {}
.SH SYNOPSIS
\fBncclguard\fR \fIVERB\fR [\fIFLAG\fR...] [\fIOPERAND\fR...]
.br
\fBLD_PRELOAD=libncclguard.so\fR \fICOMMAND\fR
.SH DESCRIPTION
The shim, libncclguard.so, is preloaded into an unchanged job and keeps a dossier for each process.
This program reads the dossiers and gives one verdict.
.PP
{}
.SH VERBS
)",
                                 NCCLGUARD_VERSION, roff(kPurpose), roff(kHowToStart));
  for (const Verb& verb : all_verbs()) page += describe(verb);
  page += ".SH ENVIRONMENT\nThe shim reads these. Each is described above, with its flag of \\fBncclguard run\\fR.\n";
  for (const settings::Setting& setting : settings::kTable) {
    page += item(setting.variable, setting.values, fmt::format("--{}", setting.flag));
  }
  print(page + fmt::format(".SH EXIT STATUS\n{}\n", roff(kExitStatuses)));
  return 0;
}

}  // namespace

Verb man_verb() { return {.name = "man", .summary = "Print the man page, for `man -l -`", .run = print_page}; }

}  // namespace ncclguard::cli
