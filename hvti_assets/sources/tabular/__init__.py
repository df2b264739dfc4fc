"""Readers for delimited files, workbooks, and the files of R, SPSS and Stata."""
