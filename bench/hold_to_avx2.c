/* Preloaded into a process, makes every engine in it see an x86-64 CPU that ends at AVX2.
 *
 * Linux makes the CPUID instruction fault where /proc/cpuinfo lists `cpuid_fault`. The handler then
 * answers in its place. */
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

typedef struct answer {
  unsigned eax, ebx, ecx, edx;
} answer;

enum { EXTENDED_FEATURES = 7 };
/* For its first two subleaves, the bits of AVX-512, AMX, AVX-VNNI and AVX10. */
static const answer hidden[] = {{.ebx = 0xdc230000, .ecx = 0x5842, .edx = 0x03c0010c},
                                {.eax = 0x00200030, .edx = ~0U}};

static bool make_cpuid_fault(bool faults) {
  return syscall(SYS_arch_prctl, ARCH_SET_CPUID, !faults) == 0;
}

static void on_fault(int number, siginfo_t *info, void *context) {
  static const unsigned char cpuid[] = {0x0f, 0xa2};
  greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
  /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
  const void *instruction = (void *)registers[REG_RIP];
  if (info->si_code != SI_KERNEL || memcmp(instruction, cpuid, sizeof cpuid) != 0) {
    (void)signal(number, SIG_DFL); /* a real fault, which will now happen again */
    return;
  }
  unsigned leaf = (unsigned)registers[REG_RAX], subleaf = (unsigned)registers[REG_RCX];
  answer real, mask = leaf == EXTENDED_FEATURES && subleaf < 2 ? hidden[subleaf] : (answer){0};
  (void)make_cpuid_fault(false);
  __cpuid_count(leaf, subleaf, real.eax, real.ebx, real.ecx, real.edx);
  (void)make_cpuid_fault(true);
  registers[REG_RAX] = real.eax & ~mask.eax;
  registers[REG_RBX] = real.ebx & ~mask.ebx;
  registers[REG_RCX] = real.ecx & ~mask.ecx;
  registers[REG_RDX] = real.edx & ~mask.edx;
  registers[REG_RIP] += sizeof cpuid;
}

__attribute__((constructor)) static void start(void) {
  (void)sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO},
                  NULL);
  if (make_cpuid_fault(true)) return;
  perror("this CPU or hypervisor cannot make CPUID fault");
  exit(EXIT_FAILURE);
}
