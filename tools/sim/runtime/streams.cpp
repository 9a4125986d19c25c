// Streams and events.
#include "runtime/runtime.h"

cudaError_t cudaStreamCreate(cudaStream_t* stream) { return cudaStreamCreateWithFlags(stream, cudaStreamDefault); }
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return FORWARD(cuStreamDestroy, 4000, stream); }

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return FORWARD(cuStreamCreate, 2000, stream, flags);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority) {
  return FORWARD(cuStreamCreateWithPriority, 5050, stream, flags, priority);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return FORWARD(cuCtxGetStreamPriorityRange, 5050, least, greatest);
}

cudaError_t cudaStreamGetPriority(cudaStream_t stream, int* priority) {
  return FORWARD(cuStreamGetPriority, 5050, stream, priority);
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* argument) {
  return FORWARD(cuLaunchHostFunc, 10000, stream, function, argument);
}
PER_THREAD_TWIN(cudaLaunchHostFunc, _ptsz)

cudaError_t cudaStreamQuery(cudaStream_t stream) { return FORWARD(cuStreamQuery, 2000, stream); }
PER_THREAD_TWIN(cudaStreamQuery, _ptsz)

cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return FORWARD(cuStreamSynchronize, 2000, stream); }
PER_THREAD_TWIN(cudaStreamSynchronize, _ptsz)

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return FORWARD(cuStreamWaitEvent, 3020, stream, event, flags);
}
PER_THREAD_TWIN(cudaStreamWaitEvent, _ptsz)

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return FORWARD(cuEventRecord, 2000, event, stream);
}
PER_THREAD_TWIN(cudaEventRecord, _ptsz)

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  return FORWARD(cuEventRecordWithFlags, 11010, event, stream, flags);
}
PER_THREAD_TWIN(cudaEventRecordWithFlags, _ptsz)

cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, cudaEventDefault); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return FORWARD(cuEventDestroy, 4000, event); }
cudaError_t cudaEventQuery(cudaEvent_t event) { return FORWARD(cuEventQuery, 2000, event); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return FORWARD(cuEventSynchronize, 2000, event); }

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return FORWARD(cuEventCreate, 2000, event, flags);
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return FORWARD(cuEventElapsedTime, 12080, milliseconds, start, end);
}
