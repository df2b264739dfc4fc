/* Valve master: the valve operations of the cardiac master. Synthetic example. */
libname mst "../../../master_cardiac/builds/2025-07-07" access=readonly;
libname out ".";

data out.built_2025jul14;
  * set mst.built_2025jan06;
  set mst.built_2025jul07 (where=(proc ne "CABG"));
  length position $6;
  position = ifc(proc = "AVR", "Aortic", "Mitral");
run;
