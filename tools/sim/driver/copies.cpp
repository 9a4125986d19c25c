// Copies and memsets. Their ranges are checked when they are issued, and again when they run.
#include <algorithm>

#include "driver/api.h"
#include "driver/memory.h"

namespace sim {
namespace {

enum class Wait { kIfPageable, kIfHost };

CUdeviceptr address_of(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

bool on_host(CUdeviceptr address) {
  const memory::Allocation* allocation = memory::find(address);
  return !allocation || allocation->on_host();
}

// Returns whether the GPU knows the memory; else it is pageable host memory.
bool check_side(CUdeviceptr address, size_t bytes) {
  const bool known = memory::find(address) || memory::in_arena(address);
  require(address && (!known || memory::covers(address, bytes)));
  return known;
}

void copy_bytes(CUdeviceptr destination, CUdeviceptr source, size_t bytes, CUstream handle, Wait wait) {
  StreamPtr stream = usable_stream(handle);
  if (bytes == 0) return;
  const bool known_destination = check_side(destination, bytes);
  const bool known_source = check_side(source, bytes);
  memory::refresh_opened(source, bytes);
  auto* to = reinterpret_cast<char*>(destination);
  const auto* from = reinterpret_cast<const char*>(source);
  const bool waits = !known_destination || (wait == Wait::kIfHost && (on_host(destination) || on_host(source)));
  // The caller may reuse pageable memory as soon as the call returns.
  std::vector<char> staged;
  if (!known_source && !waits && !stream->capture) staged.assign(from, from + bytes);
  submit(stream, {.work =
                      [=, staged = std::move(staged)](Execution& execution) {
                        if (known_source && !execution.access(from, bytes, false)) return;
                        if (known_destination && !execution.access(to, bytes, true)) return;
                        std::memmove(to, staged.empty() ? from : staged.data(), bytes);
                      },
                  .type = CU_GRAPH_NODE_TYPE_MEMCPY});
  if (!waits || stream->capture) return;
  wait_until(*stream->context, [end = end_of(stream)] { return end.reached(); });
}

CUdeviceptr on_device(CUdeviceptr address, size_t bytes) {
  usable_context();
  require(bytes == 0 || memory::find(address));
  return address;
}

template <class Word>
void fill(CUdeviceptr address, Word value, size_t count, CUstream handle) {
  StreamPtr stream = usable_stream(handle);
  if (count == 0) return;
  require(address % sizeof(Word) == 0 && memory::covers(address, count * sizeof(Word)));
  auto* words = reinterpret_cast<Word*>(address);
  submit(stream, {.work =
                      [=](Execution& execution) {
                        if (execution.access(words, count * sizeof(Word), true)) std::fill_n(words, count, value);
                      },
                  .type = CU_GRAPH_NODE_TYPE_MEMSET});
}

}  // namespace

void api::copy(CUdeviceptr destination, CUdeviceptr source, size_t bytes) {
  copy_bytes(destination, source, bytes, nullptr, Wait::kIfHost);
}

void api::copy_within(CUdeviceptr destination, CUdeviceptr source, size_t bytes) {
  copy(on_device(destination, bytes), on_device(source, bytes), bytes);
}

void api::copy_in(CUdeviceptr destination, const void* source, size_t bytes) {
  copy(on_device(destination, bytes), address_of(source), bytes);
}

void api::copy_out(void* destination, CUdeviceptr source, size_t bytes) {
  copy(address_of(destination), on_device(source, bytes), bytes);
}

void api::copy_async(CUdeviceptr destination, CUdeviceptr source, size_t bytes, CUstream stream) {
  copy_bytes(destination, source, bytes, stream, Wait::kIfPageable);
}

void api::copy_within_async(CUdeviceptr destination, CUdeviceptr source, size_t bytes, CUstream stream) {
  copy_async(on_device(destination, bytes), on_device(source, bytes), bytes, stream);
}

void api::copy_in_async(CUdeviceptr destination, const void* source, size_t bytes, CUstream stream) {
  copy_async(on_device(destination, bytes), address_of(source), bytes, stream);
}

void api::copy_out_async(void* destination, CUdeviceptr source, size_t bytes, CUstream stream) {
  copy_async(address_of(destination), on_device(source, bytes), bytes, stream);
}

void api::fill8(CUdeviceptr address, unsigned char value, size_t count) { fill(address, value, count, nullptr); }
void api::fill32(CUdeviceptr address, unsigned value, size_t count) { fill(address, value, count, nullptr); }

void api::fill8_async(CUdeviceptr address, unsigned char value, size_t count, CUstream stream) {
  fill(address, value, count, stream);
}

void api::fill32_async(CUdeviceptr address, unsigned value, size_t count, CUstream stream) {
  fill(address, value, count, stream);
}

}  // namespace sim
