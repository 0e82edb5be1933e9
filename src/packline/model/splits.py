"""The names and numbers of the splits."""

TRAIN = "train"  # the split that is numbered 0
LEFT_OUT = 255  # in place of a split's number, for a record that is in no split
