"""Rules for keys."""

from packline.curation.redaction.stand_ins import Rule

RULES: list[Rule] = []
