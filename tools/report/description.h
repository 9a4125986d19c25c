// A finding in words: what every view prints. Its strings may hold raw bytes from the job, and each view makes them
// safe.
#pragma once

#include <variant>

#include "report/words.h"
#include "verdict/verdict.h"

namespace ncclguard::report {

// One line of the text report, under a label of at most 9 characters.
struct Line {
  std::string label;
  std::string text;
};
using Lines = std::vector<Line>;

// A value for scripts, in the JSON object of its finding or candidate. A dotted key nests: "windows.0.first".
struct Detail {
  template <class Value>
  Detail(std::string its_key, const Value& it) : key(std::move(its_key)) {
    if constexpr (std::is_same_v<Value, bool> || std::is_same_v<Value, double> || std::is_null_pointer_v<Value>) {
      value = it;
    } else if constexpr (std::is_integral_v<Value>) {
      value = static_cast<int64_t>(it);
    } else if constexpr (std::is_convertible_v<Value, std::string_view>) {
      value = std::string(it);
    } else {
      value = std::vector<int64_t>(it.begin(), it.end());
    }
  }

  std::string key;
  std::variant<int64_t, double, bool, std::string, std::vector<int64_t>, std::nullptr_t> value;
};
using Details = std::vector<Detail>;

// Something else that may be the cause.
struct Candidate {
  int rank = dossier::kNoRank;
  std::string title;   // what a person reads
  std::string reason;  // why it stands where it does
  std::optional<SourceSite> site;
  Details details;
  std::string kernel;  // demangled and whole; empty is null, here and below
  std::string stream;
  const Launch* launch = nullptr;
};

struct Description : Ruling {
  std::string summary;  // follows "device fault on rank 3 (proved): ", so it need not name these
  std::string stream;
  Lines lines;                        // the views add "where", "candidate", "next" and "coverage"
  std::vector<Candidate> candidates;  // likeliest first
  Details details;
  std::string next;                        // what to do
  const Launch* launch = nullptr;          // the culprit, and
  const Collective* collective = nullptr;  // the call that it is about, for the pictures

  void line(std::string_view label, std::string text) {
    if (!text.empty()) lines.push_back({std::string(label), std::move(text)});
  }
  void add(const Details& more) { details.insert(details.end(), more.begin(), more.end()); }
};

Description describe(const Job& job, const Ruling& finding);
// With its rival, and what became of the other ranks.
Description describe_verdict(const Diagnosis& diagnosis);

}  // namespace ncclguard::report
