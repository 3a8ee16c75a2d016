"""Compiles rules of normalization into a `precompiled_charsmap`, so that record.py does not need SentencePiece."""

import itertools
import struct

BLOCK = 256


def compile_charsmap(rules):
    """`rules` maps texts to their replacements. The nodes' children share blocks of units, as in SentencePiece's own."""
    texts = b""
    root = {}
    for text, replacement in rules.items():
        node = root
        for byte in text.encode():
            node = node.setdefault(byte, {})
        node[0] = len(texts)
        texts += replacement.encode() + b"\0"

    units = {0: 0}
    bases = set()

    def place(node, index):
        base = next(base for base in itertools.count(1) if base not in bases and all(base ^ byte not in units for byte in node))
        bases.add(base)
        units[index] |= (index ^ base) << 10 | (0 in node) << 8
        units.update({base ^ byte: byte or 1 << 31 | child for byte, child in node.items()})
        for byte, child in node.items():
            if byte:
                place(child, base ^ byte)

    place(root, 0)
    count = (max(units) // BLOCK + 1) * BLOCK
    return struct.pack(f"<{count + 1}I", 4 * count, *(units.get(index, 0) for index in range(count))) + texts
