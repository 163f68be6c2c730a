"""Direct I/O on a volume of the built-in driver. The floor is a plain file in its pool."""
import argparse
import json
import shutil

from fixture import Figure, Figures, Unsupported, open_network
from harness import Host, start_up

PATTERNS = (("write", "1m"), ("read", "1m"), ("randwrite", "4k"), ("randread", "4k"))


def _measure_mib_per_second(host: Host, directory: object, pattern: str, block: str, mib: int,
                            seconds: float) -> float:
    output = host.run(
        "fio", "--name=fio", f"--directory={directory}", f"--rw={pattern}", f"--bs={block}",
        f"--size={mib}m", "--direct=1", "--ioengine=libaio", "--iodepth=16", "--overwrite=1",
        "--time_based", f"--runtime={int(seconds * 1000)}ms", "--output-format=json", timeout=600)
    result = json.loads(output.stdout)["jobs"][0]
    return float(result["read"]["bw_bytes"] + result["write"]["bw_bytes"]) / 2**20


def measure_data_path(options: argparse.Namespace, mib: int) -> Figures:
    if not shutil.which("fio"):
        raise Unsupported("it needs fio")
    seconds = 0.1 if options.quick else 10
    with open_network() as network:
        host = network.add_host("a")
        start_up(host)
        host.run_berth("volume", "create", "fio", "--size", f"{mib * 2 + 512}MiB")
        host.run_berth("volume", "mount", "fio", "/mnt/fio")
        for pattern, block in PATTERNS:
            volume, pool = (_measure_mib_per_second(host, directory, pattern, block, mib, seconds)
                            for directory in ("/mnt/fio", host.data_dir))
            yield Figure(f"{pattern} of {block} blocks", volume, "MiB/s", pool)
