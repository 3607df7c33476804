"""The two scripts, given to Python as docs/backup.md gives them."""

import subprocess
import sys

from deploy.tools import ROOT
from services import until
from support import run


def script(name, state, given=b""):
    command = [sys.executable, "-c", (ROOT / f"deploy/{name}.py").read_text(), state]
    return subprocess.run(command, input=given, capture_output=True, timeout=60)


def test_a_backup_of_a_running_server_restores_its_incidents(services, demo_file, tmp_path):
    state = tmp_path / "state #1?"
    run("flows", demo_file, "-o", flows := tmp_path / "flows.csv", "--expiry", "live")
    server = services.flowsight("serve", "--state", state).ready()
    server.http.post("/v1/flows", content=flows.read_bytes()).raise_for_status()
    before = until(lambda: len(ids := {each["id"] for each in server.incidents()}) == 4 and ids)
    backup = script("backup", state).stdout
    assert b"stop Flowsight first" in script("restore", state, backup).stderr
    assert server.stop() == 0

    for path in state.glob("incidents.sqlite*"):
        path.write_bytes(b"damaged" * 1000)
    for bad in (b"", b"junk" * 1000, backup[: len(backup) // 2]):
        assert script("restore", state, bad).stderr.startswith(b"Error: cannot restore")
    assert script("restore", state, backup).returncode == 0
    assert [path.read_bytes()[:7] for path in state.glob("replaced-*/incidents.sqlite")] == [b"damaged"]
    assert (state / "incidents.sqlite").stat().st_mode & 0o777 == 0o600
    assert {each["id"] for each in server.start().ready().incidents()} == before


def test_a_folder_without_a_database_gives_an_error_and_no_backup(tmp_path):
    result = script("backup", tmp_path)
    assert (result.returncode, result.stdout, [*tmp_path.iterdir()]) == (1, b"", [])
    assert result.stderr.startswith(b"Error: cannot copy")
