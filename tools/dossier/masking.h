// Masks secrets in what the reader shows and packs. Older shims masked nothing, and no shim sees the source.
// The values of the reader's own secret variables are masked too.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace ncclguard::dossier {

// `name` is what the text is the value of, if anything.
std::string masked(std::string_view text, std::string_view name = {});
std::string masked_source_line(std::string_view line);

// These two work in place, and move no byte.
void mask_field(std::span<char> field, std::string_view name = {});  // one that is padded with NULs
void mask_text_section(std::span<char> section);

}  // namespace ncclguard::dossier
