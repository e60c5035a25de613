"""Git's packets and packs, written by hand so that they can be wrong."""

import hashlib
import zlib

KINDS = {"commit": 1, "tree": 2, "blob": 3, "delta": 6}
NO_ID = "0" * 40


def packet(data):
    return b"%04x%b" % (len(data) + 4, data)


def packets(data):
    """The contents of each, without the flushes."""
    found = []
    while data:
        size = max(int(data[:4], 16), 4)
        found += [data[4:size]] if size > 4 else []
        data = data[size:]
    return found


def commands(*updates):
    """Each update is `OLD NEW REF`, in bytes or text."""
    first, *rest = [it.encode() if isinstance(it, str) else it for it in updates]
    return b"".join(map(packet, [first + b"\0 report-status side-band-64k", *rest])) + b"0000"


def varint(number):
    """Seven bits at a time, the lowest first."""
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def header(kind, size):
    first = KINDS[kind] << 4 | size & 15
    return bytes([first]) if size < 16 else bytes([first | 128]) + varint(size >> 4)


def entry(kind, contents):
    return header(kind, len(contents)) + zlib.compress(contents)


def deltas(base, instructions, count):
    """The entry `base` and a chain of `count` deltas on it. No entry may have 128 bytes."""
    entries = [base]
    for _ in range(count):
        start = header("delta", len(instructions)) + bytes([len(entries[-1])])
        entries.append(start + zlib.compress(instructions))
    return entries


def zeros(mebibytes):
    """So many zeros as a zlib stream, made without compressing them all."""
    deflater = zlib.compressobj(wbits=-15)
    block = deflater.compress(bytes(1 << 20)) + deflater.flush(zlib.Z_FULL_FLUSH)
    adler = (mebibytes << 20) % 65521 << 16 | 1
    return b"\x78\x9c" + block * mebibytes + deflater.flush() + adler.to_bytes(4)


def pack(*entries, count=None):
    contents = b"PACK\0\0\0\2" + (count or len(entries)).to_bytes(4) + b"".join(entries)
    return contents + hashlib.sha1(contents).digest()


def object_id(kind, contents):
    return hashlib.sha1(b"%b %d\0%b" % (kind.encode(), len(contents), contents)).hexdigest()


def commit(tree, parent):
    who = "Eve <eve@example.invalid> 0 +0000"
    return f"tree {tree}\nparent {parent}\nauthor {who}\ncommitter {who}\n\nA commit\n".encode()
