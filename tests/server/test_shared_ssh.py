"""`ssh host eyrie serve --shared`, through a real sshd on loopback with throwaway keys."""

import getpass
import os
import shlex
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from tests.support.daemon import EYRIE, Daemon, eventually
from tests.support.invariants import check_log

SYSTEM_PATH = "/usr/sbin:/usr/bin:/bin"


def find(program):
    path = shutil.which(program, path=SYSTEM_PATH)
    return path or pytest.skip(f"{program} is not installed: install openssh-server and openssh-client")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture
def ssh(tmp_path):
    """The command that runs its last argument behind a private sshd."""
    sshd, client, keygen, port = find("sshd"), find("ssh"), find("ssh-keygen"), free_port()
    for name in ("host", "user"):
        subprocess.run([keygen, "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / name], check=True)
    (tmp_path / "known").write_text(f"[127.0.0.1]:{port} {(tmp_path / 'host.pub').read_text()}")
    (tmp_path / "sshd_config").write_text(f"""\
ListenAddress 127.0.0.1:{port}
HostKey {tmp_path}/host
AuthorizedKeysFile {tmp_path}/user.pub
AuthenticationMethods publickey
DisableForwarding yes
PermitUserRC no
PidFile none
SetEnv HOME={tmp_path}
StrictModes no
""")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)  # Root's sshd needs it, and only systemd makes it.
    log = tmp_path / "sshd.log"
    log.touch()
    with subprocess.Popen([sshd, "-D", "-E", log, "-f", tmp_path / "sshd_config"], env={}) as server:
        try:
            eventually(lambda: "listening" in log.read_text() or server.poll() is not None)
            options = [f"UserKnownHostsFile={tmp_path}/known", "IdentitiesOnly=yes", "BatchMode=yes"]
            yield [
                *(client, "-F", "none", "-p", str(port), "-i", str(tmp_path / "user")),
                *(f"-o{option}" for option in options),
                f"{getpass.getuser()}@127.0.0.1",
            ]
        finally:
            server.terminate()
            print(log.read_text())


def test_a_turn_outlives_a_dropped_connection_and_resumes_from_its_cursor(ssh, shared_home):
    variables = [f"{name}={value}" for name, value in shared_home.env.items()]
    command = [*ssh, shlex.join(["env", "-i", *variables, EYRIE, "serve", "--shared"])]
    with Daemon(command, env={}) as first:
        session = first.session("demo", shared_home.work)
        run = session.start("write")
        approval_id = session.wait_for("approval.requested")["approvalId"]
        first.kill()

    with Daemon(command, env={}) as second:
        second.call("events.subscribe", sessionId=session.id, afterSeq=session.live[-1]["sessionSeq"])
        second.call("approval.respond", sessionId=session.id, approvalId=approval_id, decision="allow")

        def resumed():
            return [event for message in second.notifications for event in message["params"]["events"]]

        second.wait_until(lambda: any(event["type"] == "run.completed" for event in resumed()))

        check_log(session.live + resumed())
        assert second.call("run.get", runId=run["id"])["status"] == "completed"
        assert second.stop() == 0  # So the daemon holds none of sshd's pipes.
