"""Reading programs and libraries of any platform, with no tool of that platform."""

import hashlib
import struct

_MACH_O = b"\xcf\xfa\xed\xfe"
_UNIVERSAL = b"\xca\xfe\xba\xbe"
_CODE_SIGNATURE = 0x1D
_MACH_O_CPUS = {"x64": 0x01000007, "arm64": 0x0100000C}
_HASHES = {1: hashlib.sha1, 2: hashlib.sha256}


def stripped(binary):
    """A 64-bit ELF file with only what its loader reads. Any other file comes back as it is."""
    if not binary.startswith(b"\x7fELF"):
        return binary
    [table] = struct.unpack_from("<Q", binary, 32)
    entry_bytes, count = struct.unpack_from("<HH", binary, 54)
    segments = [struct.unpack_from("<8xQ16xQ", binary, table + entry_bytes * index) for index in range(count)]
    kept = bytearray(max(offset + size for offset, size in segments))
    for offset, size in [(0, 64), (table, entry_bytes * count), *segments]:
        kept[offset : offset + size] = binary[offset : offset + size]
    kept[40:48], kept[60:64] = bytes(8), bytes(4)  # It has no sections now.
    return bytes(kept)


def signature(binary, cpu):
    """`valid`, `broken` or `absent`, by the hash of each page, as macOS checks it. None for other files."""
    if binary.startswith(_UNIVERSAL):
        [count] = struct.unpack_from(">I", binary, 4)
        slices = [struct.unpack_from(">I4xII", binary, 8 + 20 * index) for index in range(count)]
        [binary] = [binary[start : start + size] for kind, start, size in slices if kind == _MACH_O_CPUS[cpu]]
    if not binary.startswith(_MACH_O):
        return None
    position = 32
    for _ in range(*struct.unpack_from("<I", binary, 16)):
        command, size, start = struct.unpack_from("<III", binary, position)
        if command == _CODE_SIGNATURE:
            return "valid" if _pages_match(binary, start) else "broken"
        position += size
    return "absent"


def _pages_match(binary, start):
    directory = start + struct.unpack_from(">I", binary, start + 16)[0]
    hashes, pages, end, hash_bytes, kind, page_bits = struct.unpack_from(">I8xIIBBxB", binary, directory + 16)
    page = 1 << page_bits
    found = b"".join(
        _HASHES[kind](binary[at : min(at + page, end)]).digest()[:hash_bytes] for at in range(0, end, page)
    )
    return found == binary[directory + hashes :][: pages * hash_bytes]
