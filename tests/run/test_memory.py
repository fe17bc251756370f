import platform
import re
from pathlib import Path

import jax
import pytest
from jax._src.dispatch import BACKEND_COMPILE_EVENT

from jaxrl_hier.run._compilation import prepare_compiler


def resident_megabytes():
    return int(re.search(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators are left alone")
def test_memory_that_was_freed_in_pieces_is_returned_after_a_long_compilation():
    prepare_compiler()
    pieces = [b"x" * (50_000 + i) for i in range(4_000)]
    del pieces[::2]  # That frees 104 MB, between pieces that are still in use.
    before = resident_megabytes()
    jax.monitoring.record_event_duration_secs(BACKEND_COMPILE_EVENT, 30.0, fun_name="update")
    assert resident_megabytes() < before - 70
