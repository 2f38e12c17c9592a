/* ARM's MPS2 board with a Cortex-M4, as qemu's mps2-an386 has it. */
MEMORY {
  FLASH (rx) : ORIGIN = 0x00000000, LENGTH = 4M
  RAM (rw) : ORIGIN = 0x20000000, LENGTH = 4M
}

SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text .text.*) } > FLASH
  .rodata : { *(.rodata .rodata.*) } > FLASH
  .ARM.exidx : { *(.ARM.exidx*) } > FLASH
  .bss (NOLOAD) : { bss_start = .; *(.bss .bss.* COMMON) bss_end = .; } > RAM
  .data : { *(.data .data.*) } > RAM
  stack_top = ORIGIN(RAM) + LENGTH(RAM);
}
ASSERT(SIZEOF(.data) == 0, "board.c gives no variable a first value but zero")
