#include "board.h"

#include <stdint.h>

extern char bss_start[], bss_end[], stack_top[];
int main(void);

// ARM's semihosting.
enum { WRITE_TEXT = 0x04, EXIT = 0x18, EXITED = 0x20026, FAILED = 0x20023 };

static void ask_host(uintptr_t operation, uintptr_t argument) {
  register uintptr_t r0 __asm__("r0") = operation, r1 __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

void print(const char *text) { ask_host(WRITE_TEXT, (uintptr_t)text); }

static void fault(void) { ask_host(EXIT, FAILED); }

static void reset(void) {
  // The floating-point unit is off until its two coprocessors are given full access.
  *(volatile uint32_t *)0xe000ed88 |= 0xf << 20;
  __asm__ volatile("dsb; isb");
  for (volatile char *byte = bss_start; byte < bss_end; byte++) {
    *byte = 0;
  }
  ask_host(EXIT, main() == 0 ? EXITED : FAILED);
}

__attribute__((section(".vectors"), used)) static const struct {
  void *stack;
  void (*handlers[3])(void);
} vectors = {stack_top, {reset, fault, fault}};
