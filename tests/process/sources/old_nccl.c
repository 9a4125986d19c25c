// As much of an old NCCL as it takes to be asked for a newer call.
int ncclGetVersion(int* version) {
  *version = 21801;
  return 0;
}

int ncclGroupStart(void) { return 0; }
int ncclGroupEnd(void) { return 0; }
