// The parts of the page. It is one file with no script, and its policy lets it load nothing.
#pragma once

#include "report/report.h"

namespace ncclguard::report::html {

// Raw bytes as the text of an element or a quoted attribute.
std::string escape(std::string_view raw);
// The title, which opens to show the stack behind the site.
std::string with_stack(std::string_view title, const std::optional<SourceSite>& site);

// Each is empty where there is nothing to draw.
std::string ranks_section(const Report& report);
std::string lateness_section(const Report& report);
std::string streams_section(const Report& report);

}  // namespace ncclguard::report::html
