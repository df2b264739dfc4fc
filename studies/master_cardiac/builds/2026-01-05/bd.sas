/* Cardiac surgery master: one row per operation. Synthetic example. */
libname dw "/warehouse/extracts" access=readonly;
libname out ".";

data out.built_2026jan05;
  set dw.operations;
  where dt_op < "05jan2026"d;
run;
