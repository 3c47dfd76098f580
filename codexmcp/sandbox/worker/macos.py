"""Seatbelt, and a way to measure a worker, since macOS does not enforce memory limits."""

import ctypes
import json
import os
import struct
from collections.abc import Iterable

_RUSAGE_SIZE, _FOOTPRINT_AT = 96, 72  # struct rusage_info_v0 and its ri_phys_footprint.


class System:
    def __init__(self, readable: Iterable[str]) -> None:
        self._library = ctypes.CDLL("/usr/lib/libSystem.B.dylib")
        paths = " ".join(f"(subpath {json.dumps(os.path.realpath(path), ensure_ascii=False)})" for path in readable)
        self._profile = f"""
            (version 1)
            (deny default)
            (allow file-read-metadata)
            (allow file-read* file-map-executable {paths})
            (allow sysctl-read (sysctl-name-prefix "hw."))
        """.encode()

    def apply_seatbelt(self) -> None:
        message = ctypes.c_char_p()
        if self._library.sandbox_init(self._profile, ctypes.c_uint64(0), ctypes.byref(message)):
            raise OSError(message.value)

    def footprint(self, pid: int) -> int:
        """The bytes that a process holds, or 0 if it cannot be measured."""
        usage = ctypes.create_string_buffer(_RUSAGE_SIZE)
        failed = self._library.proc_pid_rusage(pid, 0, usage)
        return 0 if failed else int(struct.unpack_from("=Q", usage, _FOOTPRINT_AT)[0])
