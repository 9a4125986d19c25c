// Masks secrets in the job's text, with the values that its environment has or had. Signal-safe.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

namespace ncclguard::options {

// Call while the process has one thread. A program may take a secret out of its environment before it uses a GPU.
void remember_secrets();

// For the child of a fork, which another thread may have been masking in.
void unlock_secrets();

// Copies as much of `text` as `out` holds, and returns that part of `out`. Give it the text before any cut.
// `name` is what the text is the value of, if anything.
std::string_view mask(std::string_view text, std::span<char> out, std::string_view name = {});

// Fills a record's field with a thread's name, which the kernel may have cut.
void mask_thread_name(std::string_view name, char (&field)[16]);
void read_thread_name(char (&field)[16]);  // the calling thread's

}  // namespace ncclguard::options
