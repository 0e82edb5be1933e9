"""Rules for passwords."""

from packline.curation.redaction.stand_ins import Rule

RULES: list[Rule] = []
