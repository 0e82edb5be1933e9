"""Make a version's sidecar files: the dataset card, the vocabulary and the format's listings."""

from packline.chat.vocabulary import Vocabulary
from packline.formats.base import ListedFile
from packline.output.version import Version
from packline.output.vocabulary_file import VOCABULARY, vocabulary_bytes
from packline.report.card import render_card
from packline.runs.run import Run
from packline.runs.setup.frozen_tokenizer import load_encoder


def sidecars(run: Run, version: Version) -> dict[str, bytes]:
    layout = version.layout
    files = {"README.md": render_card(version).encode()}
    if layout.profile.tokenized:
        files[VOCABULARY] = vocabulary_bytes(Vocabulary.of(load_encoder(run.store, run.job.tokenizer.key)))
    for name, split in version.splits.items():
        listed = [
            ListedFile(each.file.name, each.file.size, each.tally.rows, each.tally.tokens, each.file.sha256)
            for each in split.files
        ]
        files |= layout.file_format.listings(name, listed, layout.file_spec)
    return files | layout.file_format.listing_of_splits(list(version.splits)) | layout.profile.other_files()
