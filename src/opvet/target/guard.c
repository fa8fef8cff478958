// Preloaded into a worker. Each tensor that Paddle allocates on the host ends at an inaccessible page, so that
// reading or writing one element too far faults at once. A canary lies before it, which a write there changes.
// It is filled as M_PERTURB asks, on any glibc.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

void* __libc_memalign(size_t alignment, size_t size);
void __libc_free(void* block);
int __libc_mallopt(int option, int value);

// The arena is cut into slots of one size. A slot's upper half is never accessible, and a tensor lies at the top of
// the lower half. A tensor that is larger, or that finds no free slot, comes from glibc.
enum { kTensorAlignment = 4096, kHalfSlot = 1 << 20, kSlot = 2 * kHalfSlot, kSlots = 8192 };
// As a float the canary is tiny, so that adding to it changes it.
enum { kCanarySize = 64, kCanaryByte = 0x11 };
enum Side { kOff, kEnd, kStart };

int opvet_guarded_side;  // set by the worker
char* opvet_arena;
const size_t opvet_arena_size = (size_t)kSlots * kSlot;

static int perturb;
static size_t accessible[kSlots];  // bytes, counted back from the middle of the slot
static char* canaries[kSlots];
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
  static void* _Atomic last_of_paddle;
  static void* _Atomic last_of_others;
  if (caller == last_of_paddle || caller == last_of_others) return caller == last_of_paddle;
  Dl_info place;
  int found = dladdr(caller, &place) && (strstr(place.dli_fname, "/libphi") || strstr(place.dli_fname, "/libpaddle"));
  *(found ? &last_of_paddle : &last_of_others) = caller;
  return found;
}

static void check_canary(int slot) {
  const char* canary = canaries[slot];
  for (int i = 0; canary && i < kCanarySize; ++i) {
    if (canary[i] != kCanaryByte) abort();
  }
}

void opvet_check_canaries(void) {
  for (int slot = 0; slot < first_unused; ++slot) check_canary(slot);
}

// A freed slot keeps its pages, so most tensors cost no system call. To guard a start, the slot must have none yet.
static int take_slot(void) {
  lock();
  int slot = -1;
  if (freed_count && opvet_guarded_side == kEnd) {
    slot = freed[--freed_count];
  } else if (first_unused < kSlots) {
    slot = first_unused++;
  }
  unlock();
  return slot;
}

static void release(int slot) {
  check_canary(slot);
  canaries[slot] = NULL;
  lock();
  freed[freed_count++] = slot;
  unlock();
}

static void* guarded(size_t size) {
  size_t page = getpagesize(), pages = (size + kCanarySize + page - 1) / page * page;
  int slot = pages <= kHalfSlot ? take_slot() : -1;
  if (slot < 0) return NULL;
  char* end = opvet_arena + (size_t)slot * kSlot + kHalfSlot;
  if (pages > accessible[slot]) {
    if (mprotect(end - pages, pages, PROT_READ | PROT_WRITE)) {
      release(slot);
      return NULL;
    }
    accessible[slot] = pages;
  }
  if (opvet_guarded_side == kStart) return end - pages;
  canaries[slot] = memset(end - size - kCanarySize, kCanaryByte, kCanarySize);
  return end - size;
}

int posix_memalign(void** result, size_t alignment, size_t size) {
  int is_tensor = alignment == kTensorAlignment && is_paddle(__builtin_return_address(0));
  void* block = is_tensor && opvet_guarded_side != kOff && opvet_arena && size <= kHalfSlot ? guarded(size) : NULL;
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
