// Preloaded after the shim, for tests/programs/failing_shim.cu. It fails what the shim asks of the C library, and shows
// the program each hooked call as the shim forwards it.
//
// With OWN_DRIVER it is instead the library that the shim gets when it opens the driver, so the shim's own calls can
// fail while the job's do not. OWN_DRIVER_PATH tells the preload where that library is.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

// More words than any hooked call takes, in registers and on the stack.
#define SIX(f, n) f(n##0), f(n##1), f(n##2), f(n##3), f(n##4), f(n##5)
#define WORDS(f) SIX(f, a), SIX(f, b), SIX(f, c), SIX(f, d)
#define PARAMETER(name) long name
#define ARGUMENT(name) name
typedef int (*Function)(WORDS(PARAMETER));

int fails(const char* kind, int may_go_on_failing);

#ifdef OWN_DRIVER

// Copies that keep failing end in an error, which has a test of its own.
#define FAILING(name)                                                                   \
  int name(WORDS(PARAMETER)) {                                                          \
    if (fails("driver", strstr(#name, "Memcpy") == NULL)) return 2; /* out of memory */ \
    return ((Function)dlsym(RTLD_NEXT, #name))(WORDS(ARGUMENT));                        \
  }
FAILING(cuEventCreate)
FAILING(cuEventRecord)
FAILING(cuMemAlloc_v2)
FAILING(cuMemHostGetDevicePointer_v2)
FAILING(cuMemHostRegister_v2)
FAILING(cuMemcpyDtoDAsync_v2)
FAILING(cuMemsetD32Async)
FAILING(cuMemsetD8Async)
FAILING(cuModuleGetFunction)
FAILING(cuModuleLoadData)
FAILING(cuStreamCreate)
FAILING(cuStreamWriteValue64_v2)

// Strict mode's sweep is the only kernel with 256 blocks, and takes most of the simulator's time.
int cuLaunchKernelEx(const unsigned* grid, void* kernel, void** parameters, void** extra) {
  if (fails("driver", 1)) return 2;
  if (grid[0] == 256 && getenv("SKIP_SWEEPS") != NULL) return 0;
  return ((typeof(&cuLaunchKernelEx))dlsym(RTLD_NEXT, __func__))(grid, kernel, parameters, extra);
}

#else

static _Atomic(const char*) g_kind = "";
static atomic_long g_first, g_last, g_seen;

// Requests of that kind count from 1, and those from `first` to `last` fail. Returns the count of the previous plan.
long plan_failures(const char* kind, long first, long last) {
  g_kind = "";
  const long seen = atomic_exchange(&g_seen, 0);
  g_first = first;
  g_last = last;
  g_kind = kind;
  return seen;
}

int fails(const char* kind, int may_go_on_failing) {
  if (strcmp(kind, g_kind) != 0) return 0;
  const long number = ++g_seen;
  return number == g_first || (may_go_on_failing && number > g_first && number <= g_last);
}

static ElfW(Addr) g_shim_start, g_shim_end;

static int find_shim(struct dl_phdr_info* object, size_t size, void* unused) {
  if (strstr(object->dlpi_name, "libncclguard.so") == NULL) return 0;
  g_shim_start = object->dlpi_addr;
  for (int i = 0; i < object->dlpi_phnum; ++i) {
    const ElfW(Phdr)* segment = &object->dlpi_phdr[i];
    if (segment->p_type == PT_LOAD) g_shim_end = g_shim_start + segment->p_vaddr + segment->p_memsz;
  }
  return 1;
}

__attribute__((constructor)) static void start(void) { dl_iterate_phdr(find_shim, NULL); }

#define CALLED_BY_SHIM() ((ElfW(Addr))__builtin_return_address(0) - g_shim_start < g_shim_end - g_shim_start)

// The program makes its calls on the main thread. Failures that go on reach the shim's own threads too.
static int heap_fails(void) {
  const int on_main = gettid() == getpid();
  const int ran_out = strcmp(g_kind, "heap") == 0 && g_seen >= g_first && g_seen < g_last;
  if (on_main ? !fails("heap", 1) : !ran_out && !fails("other_threads", 1)) return 0;
  errno = ENOMEM;
  return 1;
}

void* __libc_malloc(size_t bytes);
void* __libc_memalign(size_t alignment, size_t bytes);

void* malloc(size_t bytes) { return CALLED_BY_SHIM() && heap_fails() ? NULL : __libc_malloc(bytes); }

void* aligned_alloc(size_t alignment, size_t bytes) {
  return CALLED_BY_SHIM() && heap_fails() ? NULL : __libc_memalign(alignment, bytes);
}

void* mmap(void* address, size_t bytes, int protection, int flags, int file, off_t offset) {
  if (CALLED_BY_SHIM() && fails("system", 1)) {
    errno = ENOMEM;
    return MAP_FAILED;
  }
  return (void*)syscall(SYS_mmap, address, bytes, (long)protection, (long)flags, (long)file, offset);
}

int pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*body)(void*), void* argument) {
  if (CALLED_BY_SHIM() && fails("system", 1)) return EAGAIN;
  return ((typeof(&pthread_create))dlsym(RTLD_NEXT, "pthread_create"))(thread, attributes, body, argument);
}

#ifdef OWN_DRIVER_PATH
void* dlopen(const char* name, int flags) {
  const typeof(&dlopen) next = dlsym(RTLD_NEXT, "dlopen");
  return CALLED_BY_SHIM() && strcmp(name, "libcuda.so.1") == 0 ? next(OWN_DRIVER_PATH, RTLD_NOW) : next(name, flags);
}
#endif

typedef void (*Observer)(const char* name, const long* arguments);
static __thread Observer t_observer;
static __thread int t_depth;

// The observer sees this thread's calls, but not those that a library makes to itself. It may throw.
void observe_calls(Observer observer) { t_observer = observer; }

// The simulator has these only to refuse them.
static Function real(const char* name) {
  const int refused = !strcmp(name, "ncclCommGrow") || !strcmp(name, "ncclSignal") || !strcmp(name, "ncclWaitSignal");
  return refused ? NULL : (Function)dlsym(RTLD_NEXT, name);
}

// A call that the libraries lack succeeds and does nothing. Every call leaves EXDEV in errno.
#define ROW(name)                                                                         \
  int name(WORDS(PARAMETER)) {                                                            \
    if (t_observer != NULL && t_depth == 0) t_observer(#name, (long[]){WORDS(ARGUMENT)}); \
    const Function next = real(#name);                                                    \
    ++t_depth;                                                                            \
    const int result = next != NULL ? next(WORDS(ARGUMENT)) : 0;                          \
    --t_depth;                                                                            \
    errno = EXDEV;                                                                        \
    return result;                                                                        \
  }
#define HOOK(name, ...) ROW(name)
#define LATER_HOOK(name, ...) ROW(name)
#define RUNTIME_HOOK(name, ...) ROW(name)
#define STREAM_HOOK(name, suffix, ...) ROW(name) ROW(name##suffix)
#define PASS(name)
#include "../../../shim/hooks/cuda.def"
#include "../../../shim/hooks/nccl.def"

#endif
