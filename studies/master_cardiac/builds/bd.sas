/* Cardiac surgery master: one row per operation. Synthetic example. */
libname dw "/warehouse/extracts" access=readonly;
libname out ".";

data out.built;
  set dw.operations;
  where dt_op < "06jul2026"d;
run;
