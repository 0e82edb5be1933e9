"""Rules for phones."""

from packline.curation.redaction.stand_ins import Rule

RULES: list[Rule] = []
