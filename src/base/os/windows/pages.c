/* The heap and single pages, with Win32 calls. */
#include "base/os/pages.h"

#include <malloc.h>

#include "base/os/windows/win32.h"

static void *heap_allocate(void *user, size_t size, size_t alignment) {
  (void)user;
  return _aligned_malloc(size, alignment);
}

static void heap_release(void *user, void *memory) {
  (void)user;
  _aligned_free(memory);
}

ulna_allocator default_allocator(void) {
  return (ulna_allocator){heap_allocate, heap_release, NULL};
}

void *unshared_page_create(void) {
  return VirtualAlloc(NULL, 1, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

void unshared_page_destroy(void *page) { VirtualFree(page, 0, MEM_RELEASE); }

int unshared_flag(void) { return 1; }

void *addresses_reserve(size_t size) {
  return VirtualAlloc(NULL, size, MEM_RESERVE, PAGE_NOACCESS);
}

void addresses_release(void *first, size_t size) {
  (void)size;
  VirtualFree(first, 0, MEM_RELEASE);
}
