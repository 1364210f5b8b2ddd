"""Just enough of protobuf's encoding to look into a message, by the field numbers in proto/."""

_VARINT, _BYTES = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


def field(message, *path, default=b""):
    """The value at this path of field numbers: an int, or the bytes of a string or a message.

    A repeated field gives its last value.
    """
    for number in path:
        message = dict(_fields(message)).get(number)
        if message is None:
            return default
    return message


def repeated(message, number):
    """Every value of a repeated field of strings or messages."""
    return [value for found, value in _fields(message) if found == number]


def encode(fields):
    """A message from a dict of field numbers. A value is an int, a string or such a dict."""
    encoded = b""
    for number, value in fields.items():
        if isinstance(value, int):
            encoded += _varint(number << 3 | _VARINT) + _varint(value)
        else:
            inner = value.encode() if isinstance(value, str) else encode(value)
            encoded += _varint(number << 3 | _BYTES) + _varint(len(inner)) + inner
    return encoded


def _fields(message):
    at = 0
    while at < len(message):
        tag, at = _read_varint(message, at)
        number, kind = tag >> 3, tag & 7
        if kind == _VARINT:
            value, at = _read_varint(message, at)
        else:
            size, at = _read_varint(message, at) if kind == _BYTES else (_FIXED_SIZES[kind], at)
            value, at = message[at : at + size], at + size
        yield number, value


def _read_varint(data, at):
    value = shift = 0
    while True:
        value |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 0x80:
            return value, at


def _varint(value):
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
