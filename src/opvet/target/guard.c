// Preloaded into a worker. Each tensor that Paddle allocates on the host ends at an inaccessible page, so that
// reading or writing one element too far faults at once. It is filled as M_PERTURB asks, on any glibc.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <stdatomic.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

void* __libc_memalign(size_t alignment, size_t size);
void __libc_free(void* block);
int __libc_mallopt(int option, int value);

// The arena is cut into slots of one size. A slot's upper half is never accessible, and a tensor lies at the end of
// the lower half. A tensor that is larger, or that finds no free slot, comes from glibc.
enum { kTensorAlignment = 4096, kHalfSlot = 1 << 20, kSlot = 2 * kHalfSlot, kSlots = 8192 };

int opvet_guarding;  // set by the worker
char* opvet_arena;
const size_t opvet_arena_size = (size_t)kSlots * kSlot;

static int perturb;
static size_t accessible[kSlots];  // bytes, counted back from the middle of the slot
static int freed[kSlots], freed_count, first_unused;
static atomic_flag busy = ATOMIC_FLAG_INIT;

static void lock(void) {
  while (atomic_flag_test_and_set(&busy)) {
  }
}

static void unlock(void) { atomic_flag_clear(&busy); }

__attribute__((constructor)) static void reserve_arena(void) {
  void* arena = mmap(NULL, opvet_arena_size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  opvet_arena = arena == MAP_FAILED ? NULL : arena;
}

// oneDNN and MKL also ask for aligned pages, and rely on the alignment.
static int is_paddle(void* caller) {
  static void* _Atomic known;
  Dl_info place;
  if (caller == known) return 1;
  if (!dladdr(caller, &place)) return 0;
  if (!strstr(place.dli_fname, "/libphi") && !strstr(place.dli_fname, "/libpaddle")) return 0;
  known = caller;
  return 1;
}

static void release(int slot) {
  lock();
  freed[freed_count++] = slot;
  unlock();
}

// Slots keep their pages when freed, so most tensors cost no system call.
static void* guarded(size_t size) {
  lock();
  int slot = freed_count ? freed[--freed_count] : first_unused < kSlots ? first_unused++ : -1;
  unlock();
  if (slot < 0) return NULL;
  char* end = opvet_arena + (size_t)slot * kSlot + kHalfSlot;
  if (size > accessible[slot]) {
    size_t page = getpagesize(), pages = (size + page - 1) / page * page;
    if (mprotect(end - pages, pages, PROT_READ | PROT_WRITE)) {
      release(slot);
      return NULL;
    }
    accessible[slot] = pages;
  }
  return end - size;
}

int posix_memalign(void** result, size_t alignment, size_t size) {
  int is_tensor = alignment == kTensorAlignment && is_paddle(__builtin_return_address(0));
  void* block = is_tensor && opvet_guarding && opvet_arena && size <= kHalfSlot ? guarded(size) : NULL;
  if (!block) block = __libc_memalign(alignment, size);
  if (!block) return ENOMEM;
  if (is_tensor && perturb) memset(block, ~perturb, size);
  *result = block;
  return 0;
}

void free(void* block) {
  size_t offset = (uintptr_t)block - (uintptr_t)opvet_arena;
  if (opvet_arena && offset < opvet_arena_size) {
    release(offset / kSlot);
  } else {
    __libc_free(block);
  }
}

int mallopt(int option, int value) {
  if (option == M_PERTURB) perturb = value;
  return __libc_mallopt(option, value);
}
