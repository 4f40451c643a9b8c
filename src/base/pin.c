/* `cp` truncates the file that it overwrites, which would end a process that maps it with SIGBUS.
 * A lease makes any writer wait, and wakes a thread that first swaps the mapping for a copy. */
#include "base/pin.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/status.h"
#include "base/thread.h"

/* It is ignored by default, so no handler is needed for one that comes before the thread is up. */
#define WAKE SIGURG

struct pinned_file {
  mapped_file file;
  ulna_allocator allocator;
  int descriptor;
  pid_t process; /* that has the thread, or 0 */
  pthread_t thread;
  atomic_bool stopping;
};

/* Reading cannot fault, even if the system lost patience and let the writer in. */
static bool read_whole(const pinned_file *p, char *copy) {
  for (size_t done = 0; done < p->file.size;) {
    ssize_t count = pread(p->descriptor, copy + done, p->file.size - done, (off_t)done);
    if (count <= 0) return false;
    done += (size_t)count;
  }
  return true;
}

static void swap_for_copy(const pinned_file *p) {
  size_t size = p->file.size;
  void *copy = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (copy == MAP_FAILED) return;
  (void)madvise(copy, size, MADV_HUGEPAGE);
  if (!read_whole(p, copy) ||
      mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, p->file.bytes) == MAP_FAILED)
    (void)munmap(copy, size);
}

static void *watch(void *argument) {
  pinned_file *p = argument;
  struct f_owner_ex self = {F_OWNER_TID, (pid_t)syscall(SYS_gettid)};
  (void)fcntl(p->descriptor, F_SETOWN_EX, &self);
  sigset_t wake;
  sigemptyset(&wake);
  sigaddset(&wake, WAKE);
  while (!p->stopping && fcntl(p->descriptor, F_GETLEASE) == F_RDLCK) sigwait(&wake, &(int){0});
  if (!p->stopping) swap_for_copy(p);
  (void)fcntl(p->descriptor, F_SETLEASE, F_UNLCK);
  return NULL;
}

static bool start_watching(pinned_file *p) {
  if (thread_start(&p->thread, watch, p) == 0) p->process = getpid();
  return p->process;
}

static bool map_and_watch(pinned_file *p) {
  bool leased =
      fcntl(p->descriptor, F_SETSIG, WAKE) == 0 && fcntl(p->descriptor, F_SETLEASE, F_RDLCK) == 0;
  struct stat info;
  if ((!leased && errno == EAGAIN) || fstat(p->descriptor, &info) != 0) return false;
  void *bytes = mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_PRIVATE, p->descriptor, 0);
  if (bytes == MAP_FAILED) return false;
  p->file = (mapped_file){bytes, (size_t)info.st_size};
  return !leased || start_watching(p);
}

ulna_status file_pin(const char *path, const ulna_allocator *allocator, pinned_file **pinned) {
  pinned_file *p = *pinned = memory_allocate(allocator, sizeof *p);
  if (!p) return out_of_memory();
  *p = (pinned_file){.allocator = *allocator, open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
  if (p->descriptor >= 0 && map_and_watch(p)) return NULL;
  file_unpin(p);
  *pinned = NULL;
  return NULL;
}

const mapped_file *pinned_mapping(const pinned_file *p) { return &p->file; }

void file_unpin(pinned_file *p) {
  if (!p) return;
  if (p->process == getpid()) {
    p->stopping = true;
    (void)pthread_kill(p->thread, WAKE);
    pthread_join(p->thread, NULL);
  }
  file_unmap(&p->file);
  if (p->descriptor >= 0) (void)close(p->descriptor);
  ulna_allocator allocator = p->allocator;
  memory_release(&allocator, p);
}
