/* Gathers the variables of namespace ncclguard, and sets aside room for two copies of them. See safe/forks.h. */
SECTIONS {
  .ncclguard.data : {
    /* The job holds wrappers that go through the hooks' bindings, so those are inherited. */
    *(.data._Z*8binding_E .data.rel._Z*8binding_E .data.rel.local._Z*8binding_E)
    . = ALIGN(4096);
    ncclguard_data = .;
    /* What each launch reads lies on one page, since the job's own work empties the TLB between two launches. */
    *(.data*._Z*hook_cuLaunchKernel*9function_E .bss._Z*21g_blank_kernel_launchE .data._Z*9g_optionsE)
    *(.bss._Z*14g_watching_gpuE .bss._Z*7g_armedE .bss._Z*8g_headerE .data._Z*12g_generationE)
    *(.bss._Z*15g_kept_launchesE .bss._Z*9g_runtimeE .bss._Z*15g_bound_runtimeE .bss._Z*8g_driverE)
    *(.bss._Z*8progress*7g_phaseE)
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

/* The code that each launch runs lies together for the same reason. */
SECTIONS {
  .text.launch : ALIGN(4096) {
    *(.text._Z*19hook_cuLaunchKernelE*9looked_upILm0* .text._Z*19hook_cuLaunchKernelE*5enter*)
    *(.text._Z*21hook_cuLaunchKernelEx*9looked_upILm0* .text._Z*21hook_cuLaunchKernelEx*5enter*)
    *(.text.hot.*)
  }
} INSERT BEFORE .text;
