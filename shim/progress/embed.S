/* Makes the contents of FILE the array SYMBOL, with a NUL at its end. */
  .section .rodata
  .balign 64
  .globl SYMBOL
  .hidden SYMBOL
SYMBOL:
  .incbin FILE
  .byte 0

  .section .note.GNU-stack, "", %progbits
