// A report, and the lines of it that the text and the page share. Their texts are still raw bytes.
#pragma once

#include "dossier/dossier.h"
#include "report/description.h"

namespace ncclguard::report {

struct Report {
  Report(const dossier::Dossier& its_dossier, const Diagnosis& its_diagnosis);

  const dossier::Dossier& dossier;
  const Diagnosis& diagnosis;
  Description verdict;
  std::vector<Description> findings;

  const Job& job() const { return *diagnosis.job; }
  const Attempt& attempt() const { return *diagnosis.attempt; }
  std::vector<const Description*> stragglers() const;  // among the findings
};

// "device fault on rank 3 (proved): ..."
std::string headline(const Description& finding);

// The finding's evidence, where it happened, at most `most_candidates` candidates, and what to do next.
Lines finding_lines(const Description& finding, size_t most_candidates);

// Which run this is, what was observed of it, what could not be read, and the other runs.
Lines run_lines(const Report& report);

// Whether it names no cause.
inline bool is_symptom(const Ruling& it) {
  return it.standing == Standing::kSymptom || it.standing == Standing::kUndecided;
}

// Whether it is the one that became the verdict.
bool is_verdict(const Report& report, const Description& finding);

// For a terminal, each line cut after about `longest` bytes. The job's own files read better without `folder`, in which
// it ran.
std::string lay_out(const Lines& lines, size_t longest, std::string_view folder);

std::string render_text(const Report& report);
std::string render_json(const Report& report);
std::string render_html(const Report& report);

}  // namespace ncclguard::report
