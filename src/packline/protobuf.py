"""The small part of protobuf's wire format that SentencePiece models and TFRecord files need."""


def field_start(number: int, size: int) -> bytes:
    """The tag and length that precede a field's `size` bytes of content."""
    head = bytearray([number << 3 | 2])
    while size > 0x7F:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*head, size])


def field(number: int, content: bytes) -> bytes:
    return field_start(number, len(content)) + content


def read_varint(data: bytes | memoryview, at: int) -> tuple[int, int]:
    """Read the varint at offset `at`. Returns its value and the offset after it."""
    value = shift = 0
    while data[at] & 0x80:
        value |= (data[at] & 0x7F) << shift
        shift, at = shift + 7, at + 1
    return value | data[at] << shift, at + 1
