"""Readers for delimited files, workbooks, parquet, SPSS and Stata files."""
