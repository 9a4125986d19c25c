// Kernel and function names as a person reads them. Results are raw bytes from the job: views make them printable.
#pragma once

#include <cctype>
#include <string>
#include <string_view>

namespace ncclguard::symbols {

inline bool is_word_character(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

// The whole demangled name, with return type and parameters. A name that is not mangled comes back as it is.
std::string demangle(std::string_view name);

// A mangled or demangled name cut to fit a line: no return type or parameters, and of the template arguments only
// the leading numbers and the operation that a generic kernel was made for, as in
// "at::native::vectorized_elementwise_kernel<4, CUDAFunctor_add>".
std::string short_name(std::string_view name);

// The qualified name alone: "at::native::vectorized_elementwise_kernel".
std::string plain_name(std::string_view name);

}  // namespace ncclguard::symbols
