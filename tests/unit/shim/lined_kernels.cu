// Compiled with line information, for cubin_test.cpp.
__device__ __forceinline__ int look_up(const int* table, unsigned index) {
  return table[index];  // [helper]
}

extern "C" __global__ void first(int* out, const int* table) {
  const int value = look_up(table, threadIdx.x);
  atomicAdd(out, value);  // [atomic]
}

extern "C" __global__ void second(int* out) {
  out[threadIdx.x] = 7;  // [store]
}
