"""PostgreSQL under pgbench, on the built-in driver's shared pool, loses no commit as it moves.

BERTH_TEST_MOVES=DRAINS,POWER_CUTS sets how often. Each commit adds a row with its client and its
number, and pgbench logs the same two once the server has acknowledged it.
"""
import os
import subprocess
from pathlib import Path

import pytest

from harness import wait_until
from job_files import MOUNT, format_job
from mock_cluster import format_volume_block

DRAINS, POWER_CUTS = map(int, os.environ.get("BERTH_TEST_MOVES", "2,1").split(","))
PROGRAMS = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
VOLUME = format_volume_block(fields="""create {
  capacity_min = "1GiB"
  ownership { uid = 65534 }
}""")
SERVER = f"""
    cd /mnt/data
    test -d db || {{
        {PROGRAMS}/initdb --auth trust --username bench --locale C --wal-segsize 1 db
        echo 'host all all 10.77.0.0/24 trust' >> db/pg_hba.conf
    }}
    rm -f db/postmaster.pid
    exec {PROGRAMS}/postgres -D db -h '*' -k '' -c shared_buffers=16MB"""
SCHEMA = "create table commits (round int, client int, number int, padding text)"
TRANSACTION = """\\set number :number + 1
insert into commits values (:round, :client_id, :number, repeat('x', 500));
"""


class Database:
    def __init__(self, fleet):
        self.fleet, self.client = fleet, fleet.server

    def get_host(self):
        [allocation] = self.fleet.run_berth_json("job", "status", "app")["allocations"]
        return self.fleet[allocation["node"]]

    def make_command(self, program, host, *arguments):
        return [PROGRAMS / program, "-h", host.address, "-U", "bench", *arguments, "postgres"]

    def wait_for_server(self, host):
        wait_until(lambda: self.client.try_run(*self.make_command("psql", host, "-c", "")),
                   f"PostgreSQL on {host.name}")

    def run_sql(self, query):
        return self.client.run(*self.make_command("psql", self.get_host(), "-Atc", query)).stdout

    def start_load(self, round):
        script = self.client.write_file("transaction.sql", TRANSACTION)
        load = self.client.popen(
            *self.make_command("pgbench", self.get_host(), "--no-vacuum", "--file", script,
                               "--client", 4,
                               "--rate", 1000, "--time", 600, "--log", f"--log-prefix=round{round}",
                               "-D", f"round={round}", "-D", "number=0"),
            stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        count = f"select count(*) from commits where round = {round}"
        wait_until(lambda: int(self.run_sql(count)) > 300, "pgbench to get going")
        return load

    def list_acknowledged(self, round):
        [log] = self.client.directory.glob(f"round{round}.*")
        lines = map(str.split, log.read_text().splitlines())
        return {f"{round}|{client}|{number}" for client, number, *_ in lines}


@pytest.mark.time_limit(120 + 30 * (DRAINS + POWER_CUTS))
def test_postgres_loses_no_acknowledged_commit(make_fleet, fence):
    fleet = make_fleet("a", "b", server_flags=fence.flags)
    text = format_job(SERVER, group=VOLUME, task=MOUNT + 'user = "nobody"\nkill_timeout = "50s"')
    fleet.run_berth("apply", fleet.server.write_file("db.hcl", text))
    database, acknowledged = Database(fleet), set()
    database.wait_for_server(database.get_host())
    database.run_sql(SCHEMA)

    def drain_node(host):
        fleet.run_berth("node", "drain", host.name)

    def cut_power(host):
        host.cut_power()
        assert fence.wait_for_run() == host.name
        fence.finish_run()
        host.boot()  # its new network stack resets pgbench's connections
        for daemon in ("driver", "agent"):
            host.daemons[daemon].start()

    for round, move in enumerate([drain_node] * DRAINS + [cut_power] * POWER_CUTS):
        old = database.get_host()
        load = database.start_load(round)
        move(old)
        database.wait_for_server(fleet[{"a": "b", "b": "a"}[old.name]])
        assert load.wait(60) == 2, "pgbench was at work until the database went"
        acknowledged |= database.list_acknowledged(round)
        stored = database.run_sql("select round, client, number from commits").split()
        assert len(acknowledged) > 250 * (round + 1) and not acknowledged - set(stored)
        fleet.run_berth("node", "undrain", old.name)
    print(f"{DRAINS} drains, {POWER_CUTS} power cuts, {len(acknowledged)} commits, none lost")
