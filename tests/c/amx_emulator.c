/* Lets the tests run the AMX kernels on a CPU that has only AVX-512. The CPU claims AMX, and the
 * handler of illegal instructions does what Intel's manual says of each. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include "base/cpu.h"
#include "base/half.h"

enum { TILES = 8, ROWS = 16, ROW_SIZE = 64, WORDS = ROW_SIZE / 4 };
enum { NO_PREFIX, PREFIX_66, PREFIX_F3, PREFIX_F2 };
#define FORM(opcode, prefix) ((opcode) << 2 | (prefix))

typedef union tile {
  uint8_t bytes[ROWS][ROW_SIZE];
  uint16_t halves[ROWS][2 * WORDS];
  int32_t integers[ROWS][WORDS];
  float reals[ROWS][WORDS];
} tile;

static _Thread_local tile tiles[TILES];
static _Thread_local bool is_configured;

typedef struct operand {
  uint8_t *base; /* with the displacement */
  size_t stride; /* the scaled index */
  size_t end;    /* of the instruction */
} operand;

static uintptr_t register_at(const greg_t *registers, unsigned number) {
  static const int places[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                               REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                               REG_R12, REG_R13, REG_R14, REG_R15};
  return (uintptr_t)registers[places[number]];
}

/* `code` is a three-byte VEX prefix, an opcode, ModRM, and any SIB and displacement. */
static operand decode_operand(const uint8_t *code, const greg_t *registers) {
  unsigned mode = code[4] >> 6, base = code[4] & 7, high_base = code[1] & 0x20 ? 0 : 8;
  operand o = {.end = 5};
  if (mode == 3) return o;
  bool has_sib = base == 4;
  if (has_sib) {
    unsigned sib = code[o.end++], index = (sib >> 3 & 7) | (code[1] & 0x40 ? 0 : 8);
    o.stride = index == 4 ? 0 : register_at(registers, index) << (sib >> 6);
    base = sib & 7;
  }
  bool has_no_base = mode == 0 && base == 5;
  int32_t displacement = mode == 1 ? (int8_t)code[o.end] : 0;
  if (mode == 2 || has_no_base) memcpy(&displacement, code + o.end, sizeof displacement);
  o.end += mode == 2 || has_no_base ? 4 : mode;
  uintptr_t address = !has_no_base ? register_at(registers, base | high_base)
                      : has_sib    ? 0
                                   : (uintptr_t)code + o.end;
  address += (uintptr_t)displacement;
  memcpy(&o.base, &address, sizeof address);
  return o;
}

/* Only full tiles are emulated. */
static void configure(const uint8_t *settings) {
  uint8_t full[64] = {1};
  for (size_t i = 0; i < TILES; i++) full[16 + 2 * i] = ROW_SIZE, full[48 + i] = ROWS;
  if (memcmp(settings, full, sizeof full) != 0) abort();
  memset(tiles, 0, sizeof tiles);
  is_configured = true;
}

static void multiply(bool is_real, tile *sums, const tile *a, const tile *b) {
  if (sums == a || sums == b || a == b) abort();
  for (size_t m = 0; m < ROWS; m++)
    for (size_t k = 0; k < WORDS; k++)
      for (size_t n = 0; n < WORDS; n++) {
        for (size_t i = 0; is_real && i < 2; i++)
          sums->reals[m][n] += float_from_bits((uint32_t)a->halves[m][2 * k + i] << 16) *
                               float_from_bits((uint32_t)b->halves[k][2 * n + i] << 16);
        for (size_t i = 0; !is_real && i < 4; i++)
          __builtin_add_overflow(sums->integers[m][n],
                                 a->bytes[m][4 * k + i] * (int8_t)b->bytes[k][4 * n + i],
                                 &sums->integers[m][n]);
      }
}

static void emulate(int number, siginfo_t *info, void *context) {
  (void)number;
  greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
  const uint8_t *code = info->si_addr;
  if (code[0] != 0xc4 || (code[1] & 0x1f) != 2) abort();
  operand o = decode_operand(code, registers);
  unsigned form = FORM(code[3], code[2] & 3U);
  tile *t = &tiles[code[4] >> 3 & 7], *a = &tiles[code[4] & 7], *b = &tiles[~code[2] >> 3 & 7];
  if (!is_configured && form != FORM(0x49, NO_PREFIX)) abort();
  switch (form) {
  case FORM(0x49, NO_PREFIX): /* ldtilecfg, or tilerelease */
    if (o.base) configure(o.base + o.stride);
    else is_configured = false;
    break;
  case FORM(0x49, PREFIX_F2): memset(t, 0, sizeof *t); break;
  case FORM(0x4b, PREFIX_F2):
    for (size_t row = 0; o.base && row < ROWS; row++)
      memcpy(t->bytes[row], o.base + row * o.stride, ROW_SIZE);
    break;
  case FORM(0x4b, PREFIX_F3):
    for (size_t row = 0; o.base && row < ROWS; row++)
      memcpy(o.base + row * o.stride, t->bytes[row], ROW_SIZE);
    break;
  case FORM(0x5c, PREFIX_F3): multiply(true, t, a, b); break;  /* tdpbf16ps */
  case FORM(0x5e, PREFIX_66): multiply(false, t, a, b); break; /* tdpbusd */
  default: abort();
  }
  registers[REG_RIP] += (greg_t)o.end;
}

/* NOLINTBEGIN(bugprone-reserved-identifier) */
cpu_features __real_find_features(void);
cpu_features __wrap_find_features(void);

/* cmocka sets a handler of its own for each test, and each test detects the CPU after that. */
cpu_features __wrap_find_features(void) {
  cpu_features found = __real_find_features();
  if (!(found & CPU_AVX512) || !__builtin_cpu_supports("avx512bf16")) return found;
  sigaction(SIGILL, &(struct sigaction){.sa_sigaction = emulate, .sa_flags = SA_SIGINFO}, NULL);
  return found | CPU_AMX;
}

/* The pool's threads would block the signal. */
int __wrap_pthread_sigmask(int how, const sigset_t *set, sigset_t *old);
int __wrap_pthread_sigmask(int how, const sigset_t *set, sigset_t *old) {
  (void)how, (void)set;
  return sigprocmask(SIG_BLOCK, NULL, old);
}
/* NOLINTEND(bugprone-reserved-identifier) */
