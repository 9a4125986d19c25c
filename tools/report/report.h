// A report, and the lines of it that the text and the page share. Their texts are still raw bytes.
#pragma once

#include <string>
#include <vector>

#include "diagnosis/diagnosis.h"
#include "dossier/dossier.h"

namespace ncclguard::report {

struct Report {
  const dossier::Dossier& dossier;
  const diagnosis::Diagnosis& diagnosis;
  symbols::Symbolizer& symbolizer;

  const dossier::Attempt& attempt() const { return *diagnosis.attempt; }
};

using Lines = std::vector<diagnosis::Evidence>;

// "device fault on rank 3 (proved): ..."
std::string headline(const diagnosis::Finding& finding);

// The finding's evidence, where it happened, at most `most_candidates` candidates, and what to do next.
Lines finding_lines(const diagnosis::Finding& finding, size_t most_candidates);

// Which run this is, what was observed of it, what could not be read, and the other runs.
Lines run_lines(const Report& report);

// Whether it is the one that became the verdict.
bool is_verdict(const Report& report, const diagnosis::Finding& finding);

std::string render_text(const Report& report);
std::string render_json(const Report& report);
std::string render_html(const Report& report);

}  // namespace ncclguard::report
