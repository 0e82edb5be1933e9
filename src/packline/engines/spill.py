"""The local engine's shuffle: each sender writes one file, and each receiver reads its part of every file.

A file has three parts: the parcels, an index with (receiver, offset, size) for each parcel, and the number of
parcels. All numbers are int64.
"""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from packline.engines.base import Parcel, R, T, U
from packline.errors import naming


def send_to_file(folder: Path, send: Callable[[T], Iterable[Parcel]], sender: tuple[int, T]) -> None:
    number, task = sender
    with naming(folder), (folder / str(number)).open("wb") as file:
        index = [(receiver, file.tell(), file.write(content)) for receiver, content in send(task)]
        file.write(np.append(np.array(index, np.int64), len(index)).tobytes())


def receive_from_files(
    folder: Path, senders: int, receive: Callable[[U, list[bytes]], R], receiver: tuple[int, U]
) -> R:
    number, task = receiver
    parcels = []
    for sender in range(senders):
        with (folder / str(sender)).open("rb") as file:
            file.seek(-8, os.SEEK_END)
            index_bytes = 24 * int(np.frombuffer(file.read(8), np.int64)[0])
            file.seek(-8 - index_bytes, os.SEEK_END)
            index = np.frombuffer(file.read(index_bytes), np.int64).reshape(-1, 3)
            for _, offset, size in index[index[:, 0] == number].tolist():
                file.seek(offset)
                parcels.append(file.read(size))
    return receive(task, parcels)
