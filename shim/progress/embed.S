/* Makes the contents of FILE the array SYMBOL. */
  .section .rodata
  .balign 64
  .globl SYMBOL
  .hidden SYMBOL
SYMBOL:
  .incbin FILE

  .section .note.GNU-stack, "", %progbits
