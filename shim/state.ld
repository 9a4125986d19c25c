/* Gathers the variables of namespace ncclguard, and sets aside room for two copies of them. See safe/forks.h. */
SECTIONS {
  .ncclguard.data : {
    /* The job holds wrappers that go through the hooks' bindings, so those are inherited. */
    *(.data._Z*8binding_E .data.rel._Z*8binding_E .data.rel.local._Z*8binding_E)
    . = ALIGN(8);
    ncclguard_data = .;
    *(.data._Z*9ncclguard* .data.rel._Z*9ncclguard* .data.rel.local._Z*9ncclguard*)
    . = ALIGN(8);
    ncclguard_data_end = .;
  }
} INSERT AFTER .data;

SECTIONS {
  .ncclguard.bss (NOLOAD) : {
    . = ALIGN(8);
    ncclguard_bss = .;
    *(.bss._Z*9ncclguard*)
    . = ALIGN(8);
    ncclguard_bss_end = .;
    ncclguard_saved = .;
    . += (ncclguard_data_end - ncclguard_data) + (ncclguard_bss_end - ncclguard_bss);
    ncclguard_abandoned = .;
    . += (ncclguard_data_end - ncclguard_data) + (ncclguard_bss_end - ncclguard_bss);
  }
} INSERT AFTER .bss;
