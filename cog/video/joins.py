"""Where MPEG streams were joined end to end. Their packet counters restart there, and often their clocks."""

import zlib
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import av
import numpy as np

JOINABLE_FORMATS = ("mpegts", "mpeg")
FLAG_LEAD = 2
"""FFmpeg flags a break in the counters on a frame up to this many before the break."""
MAX_GAP_SECONDS = 10
"""A longer gap at a join is closed, as FFmpeg's own command does."""
MAX_STILL_SECONDS = 3600
"""A longer gap is closed anywhere. A clock that restarts can look as if it had wrapped, nearly 27 hours on."""
_SYNC_BYTE = 0x47
_LAYOUTS = ((188, 0), (192, 4))
"""A transport packet's size, and the place of its sync byte. The second is M2TS."""
_PAT, _PMT = 0, 2
_VIDEO_TYPES = {0x01, 0x02, 0x10, 0x1B, 0x24, 0x33, 0xEA}
_MAX_BYTES, _PACKETS_AT_A_TIME = 1 << 26, 1 << 14


def clock_restarts(path: Path, offset: int, before: av.Packet, packet: av.Packet) -> bool:
    """Between two frames that follow each other in a stream that was opened `offset` bytes into its file."""
    if before.dts is None or packet.dts is None or packet.pos is None:
        return False
    step = float((packet.dts - before.dts) * packet.time_base)
    if not -1 < step < MAX_STILL_SECONDS:
        return True
    if not packet.is_keyframe or 0 < step <= MAX_GAP_SECONDS:
        return False
    return step <= 0 or counter_restarts(path, offset, before, packet)


def counter_restarts(path: Path, offset: int, earlier: av.Packet, packet: av.Packet) -> bool:
    """Whether the counters run unbroken from an earlier frame on, and break just where this one begins.

    A break anywhere else means that part of a frame was lost.
    """
    if earlier.pos is None or packet.pos is None or not 0 < packet.pos - earlier.pos < _MAX_BYTES:
        return False
    length = packet.pos - earlier.pos
    data = np.fromfile(path, np.uint8, length + 8, offset=offset + earlier.pos)
    for size, prefix in _LAYOUTS:
        sync, high, low, flags = (data[prefix + at :: size][: length // size + 1] for at in range(4))
        if length % size == 0 and len(flags) > length // size and (sync == _SYNC_BYTE).all():
            pids, has_payload = (high & 0x1F).astype(int) << 8 | low, flags & 0x10 > 0
            steps = np.diff(flags[(pids == pids[0]) & has_payload]) % 16
            return bool(len(steps) and (steps[:-1] == 1).all() and steps[-1] != 1)
    return False


def stream_changes(path: Path) -> list[int]:
    """The bytes of an MPEG-TS file at which its video gets another codec or stream id, which FFmpeg does not follow."""
    changes, program, program_at, video = [], None, 0, None
    for place, section in _tables(path):
        if section[0] == _PAT:
            numbers = (section[at : at + 2] for at in range(8, len(section) - 4, 4))
            program, program_at = next(filter(any, numbers), None), place
        elif section[3:5] == program and (listed := _video_in(section)):
            if video and listed != video:
                changes.append(program_at)
            video = listed
    return sorted(set(changes) - {0})


def _tables(path: Path) -> Iterator[tuple[int, bytes]]:
    """Each table of programs (PAT) or of one program's streams (PMT) that fits in a packet, and that packet's place."""
    head = np.fromfile(path, np.uint8, 8 * 192)
    for size, prefix in [layout for layout in _LAYOUTS if (head[layout[1] :: layout[0]] == _SYNC_BYTE).all()][:1]:
        for start in range(0, path.stat().st_size, size * _PACKETS_AT_A_TIME):
            data = np.fromfile(path, np.uint8, size * _PACKETS_AT_A_TIME, offset=start)
            packets = data[: len(data) // size * size].reshape(-1, size)[:, prefix:]
            for row in np.flatnonzero(packets[:, 1] & 0x40).tolist():  # those in which a payload begins
                if section := _section(packets[row].tobytes()):
                    yield start + row * size, section


def _section(packet: bytes) -> bytes | None:
    payload = packet[5 + packet[4] if packet[3] & 0x20 else 4 :]
    section = payload[1 + payload[0] :] if payload else b""
    if packet[0] != _SYNC_BYTE or len(section) < 12 or section[0] not in (_PAT, _PMT) or not section[1] & 0x80:
        return None
    section = section[: 3 + _length(section, 1)]
    return section if len(section) >= 12 and _is_intact(section) else None


@lru_cache(maxsize=64)
def _is_intact(section: bytes) -> bool:
    """MPEG's CRC is zlib's with the bits of each byte in the other order."""
    reversed_bits = np.packbits(np.unpackbits(np.frombuffer(section, np.uint8)), bitorder="little")
    return zlib.crc32(reversed_bits.tobytes()) == 0xFFFFFFFF


def _video_in(pmt: bytes) -> bytes | None:
    """The type and id of its first video stream."""
    at = 12 + _length(pmt, 10)
    while at + 5 <= len(pmt) - 4:
        if pmt[at] in _VIDEO_TYPES:
            return pmt[at : at + 3]
        at += 5 + _length(pmt, at + 3)
    return None


def _length(section: bytes, at: int) -> int:
    return int.from_bytes(section[at : at + 2]) & 0xFFF
