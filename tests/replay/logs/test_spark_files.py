"""Spark's event logs as they lie on disk: compressed, rolled, or still being written."""

import struct

import lz4.block
import pytest
import xxhash

from slotwise.model.errors import InputError
from slotwise.model.units import MB
from slotwise.replay.logs import read_log
from slotwise.replay.logs.decompression import zstd
from tests.replay.logs.samples import SPARK
from tests.support import ROOT

DATA = SPARK.encode()
CASES = ROOT.parent / "shared/cases/spark-logs"


def spark_lz4(data, block_size=200):
    framed = b""
    for start in range(0, len(data), block_size):
        block = data[start : start + block_size]
        packed = lz4.block.compress(block, store_size=False)
        method, body = (0x26, packed) if len(packed) < len(block) else (0x16, block)
        checksum = xxhash.xxh32_intdigest(block, 0x9747B28C) & 0x0FFFFFFF
        framed += b"LZ4Block" + struct.pack("<BIII", method, len(body), len(block), checksum) + body
    return framed + b"LZ4Block\x16" + bytes(12)


def saved(path, data):
    path.write_bytes(data)
    return path


def roll(folder):
    """Twelve parts, so that their names sort wrongly as text."""
    lines = [b"\n"] * 8 + DATA.splitlines(keepends=True)
    for number, part in enumerate([*lines[:11], b"".join(lines[11:])], 1):
        saved(folder / f"events_{number}_app.zstd", zstd.compress(part))
    return folder


@pytest.mark.parametrize("name", ["eventlog_v2_app-1", "app-2.zstd", "app-3.lz4"])
@pytest.mark.skipif(not CASES.exists(), reason="needs ../shared")
def test_sparks_default_forms_are_read(name):
    [app] = read_log(CASES / name).spark.applications
    assert app.max_millicpus == 2 * app.executor.millicpus


@pytest.mark.parametrize("pack", [zstd.compress, spark_lz4])
def test_a_compressed_log_may_be_cut_short_only_while_it_is_written(read, tmp_path, pack):
    use = read(SPARK).spark
    assert read_log(saved(tmp_path / "app", pack(DATA[:300]) + pack(DATA[300:]))).spark == use
    cut = pack(DATA) + pack(DATA)[:25]
    assert read_log(saved(tmp_path / "app.inprogress", cut)).spark == use
    with pytest.raises(InputError, match="cut short"):
        read_log(saved(tmp_path / "app", cut))


def test_a_rolled_log_is_read_in_order_and_only_whole(read, tmp_path):
    folder = tmp_path / "eventlog_v2_app"
    folder.mkdir()
    assert read_log(roll(folder)).spark == read(SPARK).spark
    assert read_log(tmp_path).spark == read(SPARK).spark
    saved(folder / "events_13_app.zstd", zstd.compress(DATA)[:25])
    saved(folder / "appstatus_app.inprogress", b"")
    assert read_log(folder).spark == read(SPARK).spark
    (folder / "events_10_app.zstd").unlink()
    with pytest.raises(InputError, match="part 10 is missing"):
        read_log(folder)
    saved(folder / "events_10_app.zstd.compact", b"")
    with pytest.raises(InputError, match="compacted"):
        read_log(folder)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (lambda: b"\x82SNAPPY\x00\x00\x00\x00\x01", "snappy codec.*codec=zstd"),
        (lambda: b"ZV\x01\x00\x10", "lzf codec.*codec=zstd"),
        (lambda: spark_lz4(DATA).replace(b"etl", b"elt"), "lz4 file is damaged"),
        (lambda: b"LZ4Block" + struct.pack("<BIII", 0x26, 1, 2**31, 0) + b"x", "lz4 file is damaged"),
        (lambda: zstd.compress(DATA + b" " * 20 * MB), "200 times"),
        (lambda: spark_lz4(DATA + b" " * 30 * MB, 30 * MB), "200 times"),
    ],
    ids=range(6),
)
def test_what_cannot_be_unpacked_is_named(tmp_path, data, words):
    with pytest.raises(InputError, match=words):
        read_log(saved(tmp_path / "app", data()))


def test_a_history_servers_folder_is_read_as_it_lies_and_a_damaged_log_is_named(tmp_path):
    def log(number):
        return DATA.replace(b"app-1", b"app-%d" % number).replace(b"1700000", b"170000%d" % number)

    (rolled := tmp_path / "eventlog_v2_app-0").mkdir()
    roll(rolled)
    saved(tmp_path / "app-2.lz4", spark_lz4(log(2)))
    saved(tmp_path / "app-2", log(2))
    saved(tmp_path / "app-3.inprogress", log(3)[:-20])
    saved(tmp_path / "app-4.zstd", zstd.compress(log(4))[:-9])
    saved(tmp_path / "app-5", b"garbage\n")
    saved(tmp_path / "app-6.inprogress", b"")
    saved(tmp_path / ".app-2.crc", b"\0\1")
    saved(tmp_path / "README", b"Our logs.\n")
    found = read_log(tmp_path)
    assert [app.id for app in found.spark.applications] == ["app-1", "app-2", "app-3"]
    assert [reason.partition(":")[0] for reason in found.left_out] == ["app-4.zstd", "app-5"]
    assert ("app-3" in found.notes[0], "README" in found.notes[1]) == (True, True)
    assert len(read_log(tmp_path, limit=1).spark.applications) == 1
