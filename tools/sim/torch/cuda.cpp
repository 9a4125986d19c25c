// The runtime calls that the Python side needs. They go through this library's PLT, as PyTorch's do.
#include "torch/errors.h"

using c10::check;
using c10::for_python;

extern "C" {

const char* torch_device_count(int* count) {
  return for_python([&] { check(cudaGetDeviceCount(count)); });
}

const char* torch_set_device(int device) {
  return for_python([&] { check(cudaSetDevice(device)); });
}

const char* torch_synchronize() {
  return for_python([&] { check(cudaDeviceSynchronize()); });
}

const char* torch_malloc(void** pointer, size_t bytes) {
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  cudaThreadExchangeStreamCaptureMode(&mode);
  const char* error = for_python([&] { check(cudaMalloc(pointer, bytes)); });
  cudaThreadExchangeStreamCaptureMode(&mode);
  return error;
}

const char* torch_free(void* pointer) {
  return for_python([&] { check(cudaFree(pointer)); });
}

const char* torch_copy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  return for_python([&] {
    check(cudaMemcpyAsync(to, from, bytes, kind, stream));
    if (kind != cudaMemcpyDeviceToDevice) check(cudaStreamSynchronize(stream));
  });
}

const char* torch_stream_create(cudaStream_t* stream) {
  return for_python([&] { check(cudaStreamCreateWithPriority(stream, cudaStreamNonBlocking, 0)); });
}

const char* torch_stream_synchronize(cudaStream_t stream) {
  return for_python([&] { check(cudaStreamSynchronize(stream)); });
}

const char* torch_stream_wait(cudaStream_t stream, cudaStream_t other) {
  return for_python([&] {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    check(cudaEventRecord(event, other));
    check(cudaStreamWaitEvent(stream, event));
    check(cudaEventDestroy(event));
  });
}

const char* torch_capture_begin(cudaStream_t stream) {
  return for_python([&] { check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal)); });
}

const char* torch_capture_end(cudaStream_t stream, cudaGraphExec_t* executable) {
  return for_python([&] {
    cudaGraph_t graph = nullptr;
    check(cudaStreamEndCapture(stream, &graph));
    check(cudaGraphInstantiateWithFlags(executable, graph, cudaGraphInstantiateFlagAutoFreeOnLaunch));
    check(cudaGraphDestroy(graph));
  });
}

const char* torch_graph_replay(cudaGraphExec_t executable, cudaStream_t stream) {
  return for_python([&] { check(cudaGraphLaunch(executable, stream)); });
}

const char* torch_graph_destroy(cudaGraphExec_t executable) {
  return for_python([&] { check(cudaGraphExecDestroy(executable)); });
}
}
