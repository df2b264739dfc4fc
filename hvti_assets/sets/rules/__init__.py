"""The `when` rules of an analysis set: a small part of R, evaluated on Arrow batches."""

from hvti_assets.sets.rules.errors import RuleError
from hvti_assets.sets.rules.rule import Rule, compile_rule

__all__ = ["Rule", "RuleError", "compile_rule"]
