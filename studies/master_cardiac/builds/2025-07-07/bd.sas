/* Cardiac surgery master: one row per operation. Synthetic example. */
libname dw "/warehouse/extracts" access=readonly;
libname out ".";

data out.built_2025jul07;
  set dw.operations;
  where dt_op < "07jul2025"d;
run;
