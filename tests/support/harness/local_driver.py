"""The built-in driver on a test host, called directly as an orchestrator would."""
import json
from typing import Any, Optional, Sequence

from .host import Host
from .process import BERTH, BUILD

MIB = 1 << 20
SOCKET = "/run/local.sock"
CSI_CALL = BUILD / "tests/csi-call"


class CsiError(Exception):
    """A gRPC status other than OK. The message starts with the status name."""


def make_capability(kind: str = "xfs", mode: str = "single-node-writer",
                    flags: Sequence[str] = ()) -> dict[str, Any]:
    """`kind` is a file system type or "block"."""
    use = {"block": {}} if kind == "block" else {"mount": {"fs_type": kind, "mount_flags": flags}}
    return {"access_mode": {"mode": mode}, **use}


class LocalDriver:
    def __init__(self, host: Host, *flags: object, pool: Optional[object] = None,
                 env: Optional[dict[str, str]] = None) -> None:
        self.host = host
        self.pool = pool or host.pool
        self.daemon = host.start_daemon("driver", BERTH, "driver", "--endpoint", SOCKET, "--pool",
                                        self.pool, "--node-id", host.name, *flags, env=env,
                                        ready=lambda: host.is_listening(SOCKET))

    def make_command(self, rpc: str, /, **request: Any) -> list[object]:
        return [CSI_CALL, SOCKET, rpc, json.dumps(request)]

    def call(self, rpc: str, /, **request: Any) -> Any:
        result = self.host.run(*self.make_command(rpc, **request), status=None)
        if result.returncode == 1:
            raise CsiError(result.stdout)
        assert result.returncode == 0, result.stdout + result.stderr
        return json.loads(result.stdout)

    def get_image_path(self, volume: str) -> str:
        return f"{self.pool}/volumes/{volume}.img"

    def create(self, name: str, kind: str = "xfs", mib: int = 1, **request: Any) -> Any:
        request.setdefault("capacity_range", {"required_bytes": mib * MIB})
        return self.call("CreateVolume", name=name, volume_capabilities=[make_capability(kind)],
                         **request)["volume"]

    def make_stage_request(self, volume: str, *use: Any, **more: Any) -> dict[str, Any]:
        self.host.resolve_path(f"/mnt/{volume}.stage").mkdir(exist_ok=True)
        return {"volume_id": volume, "staging_target_path": f"/mnt/{volume}.stage",
                "volume_capability": make_capability(*use, **more)}

    def mount(self, volume: str, *use: Any, target: str = "", readonly: bool = False,
              **more: Any) -> str:
        """Stages and publishes `volume`. `use` and `more` go to make_capability. Returns the target
        path."""
        request = self.make_stage_request(volume, *use, **more)
        target = target or f"/mnt/{volume}"
        self.call("NodeStageVolume", **request)
        self.call("NodePublishVolume", **request, target_path=target, readonly=readonly)
        return target

    def unmount(self, volume: str) -> None:
        self.call("NodeUnpublishVolume", volume_id=volume, target_path=f"/mnt/{volume}")
        self.call("NodeUnstageVolume", volume_id=volume,
                  staging_target_path=f"/mnt/{volume}.stage")

    def expand(self, volume: str, mib: int) -> None:
        self.call("ControllerExpandVolume", volume_id=volume,
                  capacity_range={"required_bytes": mib * MIB})

    def restore(self, name: str, snapshot: str, kind: str = "xfs", mib: int = 1) -> None:
        self.create(name, kind, mib, volume_content_source={"snapshot": {"id": snapshot}})
