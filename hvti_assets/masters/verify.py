"""Check a master's snapshots against their sidecars."""

from hvti_assets.errors import file_errors
from hvti_assets.masters.config import Master
from hvti_assets.masters.sidecar import slots
from hvti_assets.registry.layout import ARCHIVE_NAME
from hvti_assets.registry.manifest import TELL
from hvti_assets.sources.fingerprint import sha256


def verify_snapshots(master: Master) -> list[dict[str, str]]:
    """Return a `file`, `status` and `message` for each snapshot file in the default folder."""
    out, findings = master.default_out, []
    with file_errors(f"verify the snapshots of {master.name}"):
        for slot in (*slots(out), *slots(out / ARCHIVE_NAME)):
            if sidecar := slot.finished():
                for path, checksum in slot.checksums(sidecar).items():
                    if checksum:
                        sound = path.is_file() and sha256(path) == checksum
                        fault = (
                            f"{path} is missing or has changed. Restore it from a backup, {TELL}."
                        )
                        findings.append(
                            {
                                "file": path.name,
                                "status": "OK" if sound else "FAIL",
                                "message": "Matches its checksum." if sound else fault,
                            }
                        )
    return findings
