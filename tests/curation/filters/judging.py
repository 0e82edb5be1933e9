"""What the tests of filters share."""

from packline.model.example import Example, Message
from packline.model.example_batch import batch_of


def objections(chosen, examples, given=None):
    return chosen.objections(batch_of(examples), chosen.settings(given))


def objection(chosen, example, given=None):
    return objections(chosen, [example], given).get(0)


def asked(reply, question="Hi", **details):
    return Example([Message("user", question), Message("assistant", reply, **details)])


def pair(chosen, rejected, question="Hi"):
    return Example(asked(chosen, question).messages, asked(rejected, question).messages)


def dropped_replies(chosen, replies, given=None):
    return [replies[n] for n in sorted(objections(chosen, list(map(asked, replies)), given))]
