/* Valve master: the valve operations of the cardiac master. Synthetic example. */
libname mst "../../master_cardiac/builds/2026-01-05" access=readonly;
libname out ".";

data out.built;
  * set mst.built_2025jan06;
  set mst.built_2026jan05 (where=(proc ne "CABG"));
  length position $6;
  position = ifc(proc = "AVR", "Aortic", "Mitral");
run;
