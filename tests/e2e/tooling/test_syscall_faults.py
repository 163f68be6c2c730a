"""The harness's system call fault injection."""
import pytest

from harness import inject_syscall_fault, wait_until


def test_fault_applies_to_selected_path_and_only_inside_block(host):
    selected, other = host.write_file("selected", ""), host.write_file("other", "")
    reader = host.start_daemon("reader", "bash", "-c", f"""
        while sleep 0.02; do
            true <{other} || echo other failed
            true <{selected} && echo opened
        done""")
    with inject_syscall_fault(reader, "openat", "EMFILE", paths=[selected]) as fault:
        fault.wait_for_hit(2)
    assert f"{selected}: Too many open files" in reader.log and "other failed" not in reader.log
    open_count = reader.log.count("opened")
    wait_until(lambda: reader.log.count("opened") > open_count)

    with pytest.raises(AssertionError, match="no call of fsync"):
        with inject_syscall_fault(reader, "fsync", "EIO"):
            pass
