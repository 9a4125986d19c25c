#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string>

namespace ncclguard::health {

// As NVML and CUDA_VISIBLE_DEVICES spell it.
template <class Byte>
std::string uuid_text(const Byte (&uuid)[16]) {
  std::string text = "GPU";
  for (size_t index = 0; index < std::size(uuid); ++index) {
    if (index == 0 || index == 4 || index == 6 || index == 8 || index == 10) text += '-';
    text += fmt::format("{:02x}", static_cast<uint8_t>(uuid[index]));
  }
  return text;
}

}  // namespace ncclguard::health
