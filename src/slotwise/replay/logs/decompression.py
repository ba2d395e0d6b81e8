"""A compressed file's bytes, a block at a time. Its first bytes name the codec."""

import gzip
import struct
import sys
import zlib
from collections.abc import Iterator
from functools import partial
from io import BufferedReader

import lz4.block
import xxhash

from slotwise.model.errors import InputError
from slotwise.model.units import KB, MB

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_BLOCK = 256 * KB  # Large enough that calls cost nothing.
_LZ4_MAGIC = b"LZ4Block"
_CODECS = {
    "gzip": (b"\x1f\x8b",),
    "zstd": (b"\x28\xb5\x2f\xfd",),
    "lz4": (_LZ4_MAGIC,),
    "snappy": (b"\x82SNAPPY\x00",),
    "lzf": (b"ZV\x00", b"ZV\x01"),
}

# Spark writes lz4-java's framing, which the `lz4` command does not read. These are its constants.
_LZ4_HEADER = struct.Struct("<8sBIII")
_LZ4_STORED = 0x10
_LZ4_LARGEST_BLOCK = 32 * MB
_LZ4_SEED = 0x9747B28C
_LZ4_CHECKSUM_BITS = 0x0FFFFFFF


def unpacked(file: BufferedReader, *, is_growing: bool) -> Iterator[bytes]:
    """Yields a file's bytes, decompressed. A growing file may end anywhere. Raises InputError."""
    start = file.peek(len(_LZ4_MAGIC))
    codec = next((name for name, magic in _CODECS.items() if start.startswith(magic)), None)
    try:
        match codec:
            case None:
                yield from iter(partial(file.read, _BLOCK), b"")
            case "gzip":
                yield from iter(partial(gzip.GzipFile(fileobj=file).read, _BLOCK), b"")
            case "zstd":
                # `read` would drop what it has gathered when it meets the end of a growing file.
                yield from iter(partial(zstd.ZstdFile(file).read1, _BLOCK), b"")
            case "lz4":
                yield from _lz4_blocks(file)
            case _:
                raise InputError(
                    f"it is compressed with Spark's {codec} codec, which slotwise does not read. Set "
                    "spark.eventLog.compression.codec=zstd for new logs; docs/log-formats.md shows how "
                    "Spark unpacks this one"
                )
    except (EOFError, zlib.error, gzip.BadGzipFile, zstd.ZstdError, lz4.block.LZ4BlockError) as error:
        if not (is_growing and isinstance(error, EOFError)):
            raise InputError(f"the {codec} file is damaged or cut short; copy it again") from None


def _lz4_blocks(file: BufferedReader) -> Iterator[bytes]:
    """Yields the blocks of lz4-java streams. Each ends with an empty block, and another may follow."""
    size = None
    while size != 0 or file.peek(1):
        magic, method, packed, size, checksum = _LZ4_HEADER.unpack(_exactly(file, _LZ4_HEADER.size))
        if magic != _LZ4_MAGIC or max(packed, size) > _LZ4_LARGEST_BLOCK:
            raise lz4.block.LZ4BlockError
        block = _exactly(file, packed)
        if method & 0xF0 != _LZ4_STORED:
            block = lz4.block.decompress(block, uncompressed_size=size)
        if size and xxhash.xxh32_intdigest(block, _LZ4_SEED) & _LZ4_CHECKSUM_BITS != checksum:
            raise lz4.block.LZ4BlockError
        if size:
            yield block


def _exactly(file: BufferedReader, size: int) -> bytes:
    data = file.read(size)
    if len(data) < size:
        raise EOFError
    return data
