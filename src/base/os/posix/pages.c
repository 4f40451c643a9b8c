/* The heap and single pages, with POSIX calls and Linux's advice. */
#include "base/os/pages.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "base/os/clock.h"
#include "base/os/thread.h"
#include "base/sizes.h"

#ifdef __linux__
enum { HUGE_PAGE = 2 << 20, FEWEST_HUGE_PAGES = 4, MOST_TIMED_PAGES = 128 };
/* Faulting a huge page's worth of small ones takes about this long. */
#define SLOW_FAULT_SECONDS 1e-3

/* A huge page is usually ten times cheaper to touch than small ones. But where the kernel must
 * compact memory for it, or a hypervisor has taken free ones back, it is several times dearer. So
 * each is touched in turn, and after a slow one the rest are small. */
static void take_huge_pages(char *memory, size_t count) {
  (void)madvise(memory, count * HUGE_PAGE, MADV_HUGEPAGE);
  for (size_t done = 1; done < MIN(count, MOST_TIMED_PAGES); done++) {
    uint64_t start = clock_nanoseconds();
    *(volatile char *)&memory[(done - 1) * HUGE_PAGE] = 0;
    if (seconds_since(start) < SLOW_FAULT_SECONDS) continue;
    (void)madvise(memory + done * HUGE_PAGE, (count - done) * HUGE_PAGE, MADV_NOHUGEPAGE);
    return;
  }
}
#endif

static void *allocate_aligned(size_t size, size_t alignment) {
  void *memory;
  return posix_memalign(&memory, alignment, size) == 0 ? memory : NULL;
}

static void *heap_allocate(void *user, size_t size, size_t alignment) {
  (void)user;
#ifdef __linux__
  if (size / HUGE_PAGE >= FEWEST_HUGE_PAGES) {
    void *memory = allocate_aligned(size, HUGE_PAGE);
    if (memory) take_huge_pages(memory, size / HUGE_PAGE);
    return memory;
  }
#endif
  return allocate_aligned(size, alignment);
}

static void heap_release(void *user, void *memory) {
  (void)user;
  free(memory);
}

ulna_allocator default_allocator(void) {
  return (ulna_allocator){heap_allocate, heap_release, NULL};
}

void *unshared_page_create(void) {
  void *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) return NULL;
#ifdef __linux__
  (void)madvise(page, 1, MADV_WIPEONFORK);
#endif
  return page;
}

void unshared_page_destroy(void *page) { (void)munmap(page, 1); }

int unshared_flag(void) {
#ifdef __linux__
  return 1;
#else
  return process_id();
#endif
}

void *addresses_reserve(size_t size) {
  void *first = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return first == MAP_FAILED ? NULL : first;
}

void addresses_release(void *first, size_t size) { (void)munmap(first, size); }
