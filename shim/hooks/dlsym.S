/*
 * dlsym looks at its return address to serve RTLD_NEXT and RTLD_DEFAULT, so it must be jumped to and never called.
 * No C compiler promises that, least of all at -O0.
 *
 * A name that does not start with "cu" goes straight on. For the rest, dlsym_route(handle, name) says where to jump.
 */

    .text
    .globl dlsym_stub
    .type dlsym_stub, %function
dlsym_stub:
    .cfi_startproc
#if defined(__x86_64__)
    endbr64
    movq dlsym_next(%rip), %rax
    testq %rax, %rax
    jz 2f
    cmpb $'c', (%rsi)
    jne 1f
    cmpb $'u', 1(%rsi)
    je 2f
1:  jmp *%rax
2:  pushq %rdi
    .cfi_adjust_cfa_offset 8
    pushq %rsi
    .cfi_adjust_cfa_offset 8
    pushq %rax /* aligns the stack */
    .cfi_adjust_cfa_offset 8
    call dlsym_route
    popq %rsi
    .cfi_adjust_cfa_offset -8
    popq %rsi
    .cfi_adjust_cfa_offset -8
    popq %rdi
    .cfi_adjust_cfa_offset -8
    jmp *%rax
#elif defined(__aarch64__)
    hint #34 /* bti c */
    adrp x16, dlsym_next
    ldr x16, [x16, :lo12:dlsym_next]
    cbz x16, 2f
    ldrb w17, [x1]
    cmp w17, #'c'
    b.ne 1f
    ldrb w17, [x1, #1]
    cmp w17, #'u'
    b.eq 2f
1:  br x16 /* the register that a landing pad accepts for a jump */
2:  stp x29, x30, [sp, #-32]!
    .cfi_adjust_cfa_offset 32
    .cfi_rel_offset x29, 0
    .cfi_rel_offset x30, 8
    mov x29, sp
    stp x0, x1, [sp, #16]
    bl dlsym_route
    mov x16, x0
    ldp x0, x1, [sp, #16]
    ldp x29, x30, [sp], #32
    .cfi_adjust_cfa_offset -32
    .cfi_restore x29
    .cfi_restore x30
    br x16
#else
#error "cubinshim runs on x86-64 and aarch64"
#endif
    .cfi_endproc
    .size dlsym_stub, . - dlsym_stub

/* NVIDIA's libraries import the old version, and newer programs the new one. */
#define VERSIONED(alias, name) .globl alias; .type alias, %function; .set alias, dlsym_stub; .symver alias, name
#if defined(__x86_64__)
    VERSIONED(dlsym_old, dlsym@GLIBC_2.2.5)
#else
    VERSIONED(dlsym_old, dlsym@GLIBC_2.17)
#endif
    VERSIONED(dlsym_new, dlsym@@GLIBC_2.34)

    .section .note.GNU-stack, "", %progbits
