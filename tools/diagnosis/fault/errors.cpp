#include "diagnosis/fault/errors.h"

namespace ncclguard::diagnosis::fault {
namespace {

constexpr ErrorKind kErrors[] = {
    {214, Source::kHardware, "an uncorrectable ECC error"},
    {220, Source::kHardware, "an uncorrectable NVLink error"},
    {226, Source::kHardware, "an error that the GPU contained"},
    {kIllegalAddress, Source::kAnyOperation, "an illegal memory access"},
    {702, Source::kKernel, "the display's time limit for kernels"},
    {kAssertFailed, Source::kKernel, "a device-side assert"},
    {714, Source::kKernel, "a device stack overflow"},
    {715, Source::kKernel, "an illegal instruction"},
    {716, Source::kKernel, "a misaligned address"},
    {717, Source::kKernel, "an address in the wrong memory space"},
    {718, Source::kKernel, "an invalid program counter"},
    {kLaunchFailed, Source::kAnyOperation, "a trap or another launch failure"},
    {721, Source::kKernel, "a leak of tensor memory"},
    {810, Source::kOutside, "the MPS server's termination of this client"},
    {911, Source::kOutside, "an error of a device outside CUDA"},
};

}  // namespace

ErrorKind error_kind(int code) {
  for (const ErrorKind& kind : kErrors) {
    if (kind.code == code) return kind;
  }
  return {code, Source::kAnyOperation, "a fatal GPU exception"};
}

}  // namespace ncclguard::diagnosis::fault
