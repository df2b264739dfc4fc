"""Conditions for sets, checks and `where`: a small part of R, evaluated on Arrow batches."""

from hvti_assets.rules.parser import RuleError
from hvti_assets.rules.rule import Rule, compile_rule, filter_batches

__all__ = ["Rule", "RuleError", "compile_rule", "filter_batches"]
