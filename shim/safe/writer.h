// Text in a fixed buffer. What does not fit is dropped. Signal-safe.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

namespace ncclguard::safe {

struct Digits {
  uint64_t value;
  unsigned base;
  unsigned width;  // padded with zeros
};
constexpr Digits hex(uint64_t value, unsigned width = 1) { return {value, 16, width}; }
constexpr Digits padded(uint64_t value, unsigned width) { return {value, 10, width}; }

// The job's text for a terminal or a log: control characters and invalid UTF-8 are spelt as \xNN.
struct Printable {
  std::string_view text;
  size_t limit = 200;  // of the output, in bytes; "..." marks a cut
};

// The same as a JSON string, quotes included. Invalid UTF-8 becomes U+FFFD.
struct Quoted {
  std::string_view text;
  size_t limit = 200;
};

// One word of a shell command.
struct ShellWord {
  std::string_view text;
};

// The C library's English text for an errno.
struct Error {
  int number;
};

class Writer {
 public:
  constexpr explicit Writer(std::span<char> storage) : storage_(storage) {}
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;

  Writer& operator<<(std::string_view text);
  Writer& operator<<(char character) { return *this << std::string_view(&character, 1); }
  Writer& operator<<(Digits digits);
  Writer& operator<<(Printable printable);
  Writer& operator<<(Quoted quoted);
  Writer& operator<<(ShellWord word);
  Writer& operator<<(Error error);

  template <std::integral Number>
  Writer& operator<<(Number number) {
    const auto bits = static_cast<uint64_t>(number);
    if constexpr (std::signed_integral<Number>) {
      if (number < 0) return *this << '-' << padded(0 - bits, 1);
    }
    return *this << padded(bits, 1);
  }

  std::string_view view() const { return {storage_.data(), size_}; }
  const char* c_str() const { return size_ == 0 ? "" : storage_.data(); }
  size_t size() const { return size_; }
  bool full() const { return size_ + 1 == storage_.size(); }

  Writer& cut_to(size_t size);
  Writer& clear() { return cut_to(0); }

 private:
  std::span<char> storage_;  // its last byte is for the NUL
  size_t size_ = 0;
};

template <size_t kBytes>
class Buffer : public Writer {
 public:
  constexpr Buffer() : Writer(bytes_) {}

 private:
  char bytes_[kBytes]{};
};

// A record's character field, which has no NUL when it is full.
template <size_t kBytes>
std::string_view field_text(const char (&field)[kBytes]) {
  return {field, strnlen(field, kBytes)};
}

}  // namespace ncclguard::safe
