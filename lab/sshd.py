"""A real sshd in each sandbox of a network. Its package is unpacked, and never installed."""

import functools
import subprocess
import sysconfig
import tempfile
from pathlib import Path

from lab.cache import cached
from lab.network import eventually
from lab.sandbox import ENVIRONMENT

PACKAGES = ("openssh-server", "libwrap0")
FOLDER = "/etc/ssh/lab"
SERVER_CONFIG = f"""
HostKey {FOLDER}/key
AuthorizedKeysFile {FOLDER}/key.pub
PidFile /run/sshd.pid
PermitRootLogin yes
SetEnv HOME={ENVIRONMENT["HOME"]} LANG={ENVIRONMENT["LANG"]}
"""
# The default key exchange costs each login a fifth of a second.
CLIENT_CONFIG = f"""
IdentityFile {FOLDER}/key
GlobalKnownHostsFile {FOLDER}/known_hosts
UserKnownHostsFile /dev/null
KexAlgorithms curve25519-sha256
"""


@functools.cache
def unpacked():
    def build(folder):
        download = ["apt-get", "-qq", "-o", "APT::Sandbox::User=root", "download", *PACKAGES]
        if subprocess.run(download, cwd=folder, capture_output=True).returncode:
            subprocess.run(["apt-get", "-qq", "update"], check=False)
            subprocess.run(download, cwd=folder, check=True)
        for deb in list(folder.glob("*.deb")):
            subprocess.run(["dpkg-deb", "--extract", deb, folder], check=True)
            deb.unlink()

    return cached("sshd", [" ".join(PACKAGES).encode()], build)


def allow_logins(nodes, clients=(), *, by_name=True):
    """Let root on each of these sandboxes, and on the clients, log in to each of the nodes.

    Return each node's sshd, by host name. Without `by_name`, only their addresses are known.
    """
    with tempfile.TemporaryDirectory() as folder:
        key = Path(folder, "key")
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
        private, public = key.read_text(), key.with_suffix(".pub").read_text()
    for sandbox in *nodes, *clients:
        sandbox.write(f"{FOLDER}/key", private)
        sandbox.path(f"{FOLDER}/key").chmod(0o600)
        sandbox.write(f"{FOLDER}/key.pub", public)
        sandbox.write(f"{FOLDER}/known_hosts", f"* {public}")
        sandbox.write("/etc/ssh/ssh_config", CLIENT_CONFIG)
        # The machine's own root may have settings for ssh, which would win.
        sandbox.shell("[ ! -d ~root/.ssh ] || mount -t tmpfs -o mode=700 tmpfs ~root/.ssh")
        with sandbox.path("/etc/hosts").open("a") as hosts:
            hosts.writelines(f"{node.address} {node.hostname}\n" for node in nodes if by_name)
    servers = {node.hostname: _start(node) for node in nodes}
    for node in nodes:
        eventually(node.path("/run/sshd.pid").exists)
    return servers


def _start(node):
    node.write(f"{FOLDER}/sshd_config", SERVER_CONFIG)
    node.path("/run/sshd").mkdir(mode=0o755, exist_ok=True)
    with node.path("/etc/passwd").open("a") as accounts:
        accounts.write("sshd:x:65533:65534::/run/sshd:/usr/sbin/nologin\n")
    libraries = unpacked() / "usr/lib" / sysconfig.get_config_var("MULTIARCH")
    return node.start(
        *(unpacked() / "usr/sbin/sshd", "-D", "-f", f"{FOLDER}/sshd_config"),
        *("-E", node.folder / "sshd.log"),
        env={"LD_LIBRARY_PATH": str(libraries)},
    )
