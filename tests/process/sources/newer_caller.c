// Calls by name a function that an old NCCL lacks.
int ncclCommShrink(void* parent, int* excluded, int count, void** child, void* config, int flags);

int shrink(void) { return ncclCommShrink(0, 0, 0, 0, 0, 0); }
