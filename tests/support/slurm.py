"""A real Slurm cluster of one node, in a sandbox."""

import re
import subprocess

from lab.cache import cached
from lab.network import eventually
from lab.sandbox import CHECKOUT

# They are unpacked and never installed, which would start their services on this machine.
PACKAGES = (
    *("slurmd", "slurmctld", "slurm-client", "slurm-wlm-basic-plugins"),
    *("munge", "libmunge2", "libhwloc15"),
)
# Not the sandbox's host name, so a health check has to ask slurmd for it.
NODE = "gpu-node"
INSTALL = """
mount -t overlay -o "lowerdir=$1/usr:/usr" overlay /usr
ldconfig -X -i
ip address add 127.0.0.2/8 dev lo  # With 127.0.0.1 alone, getaddrinfo takes IPv4 to be off.
mkdir -p /etc/slurm /etc/munge /run/munge /var/lib/munge /var/log/munge /run/slurm/{ctld,d}
head -c 128 /dev/urandom >/etc/munge/munge.key
chmod 600 /etc/munge/munge.key
"""
SETTINGS = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
StateSaveLocation=/run/slurm/ctld
SlurmdSpoolDir=/run/slurm/d
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
MailProg=/bin/true
GresTypes=gpu
HealthCheckProgram=/etc/slurm/slurm-health-check
HealthCheckInterval=2
NodeName={node} NodeHostname={host} NodeAddr=127.0.0.1 CPUs=1 Gres={gres}
PartitionName=all Nodes={node} Default=YES
"""


def _unpack(folder):
    download = "apt-get", "-qq", "-oAPT::Sandbox::User=root", "download", *PACKAGES
    subprocess.run(download, cwd=folder, check=True)
    for package in folder.glob("*.deb"):
        subprocess.run(["dpkg", "-x", package, folder], check=True)
        package.unlink()
    for program in list(folder.glob("usr/sbin/*-wlm")):
        program.rename(str(program).removesuffix("-wlm"))


class Slurm:
    """Set up as the manual says, with the example's health check. It ends with the sandbox."""

    def __init__(self, sandbox):
        self._sandbox = sandbox
        unpacked = cached("slurm", map(str.encode, PACKAGES), _unpack)
        sandbox.run("bash", "-euc", INSTALL, "install", unpacked)
        sandbox.shell(f"""
            cp {CHECKOUT}/packaging/examples/slurm-health-check /etc/slurm/
            mount -t tmpfs tmpfs /usr/local/bin
            ln -s $(command -v nodeagent) /usr/local/bin/
            echo 'Include /var/lib/nodeagent/gres.conf' >/etc/slurm/gres.conf
            echo '127.0.0.1 {sandbox.hostname}' >>/etc/hosts
            munged --force
        """)
        written = sandbox.json("publish", "slurm")["content"]
        gres = re.search(r"needs Gres=(\S+)", written)[1]
        settings = SETTINGS.format(host=sandbox.hostname, node=NODE, gres=gres)
        sandbox.write("/etc/slurm/slurm.conf", settings)
        self._log = sandbox.folder / "slurm.log"
        self._start("slurmctld")
        self._slurmd = self._start("slurmd")

    def _start(self, daemon):
        with self._log.open("a") as log:
            return self._sandbox.start(daemon, "-D", stdout=log, stderr=log)

    def restart_slurmd(self):
        self._slurmd.terminate()
        self._slurmd.wait(60)
        self._sandbox.nodeagent("publish", "slurm")
        self._slurmd = self._start("slurmd")

    def update(self, *changes):
        self._sandbox.run("scontrol", "update", f"NodeName={NODE}", *changes)

    def node(self):
        """Its state and reason, such as "idle none"."""
        return self._sandbox.run("sinfo", "-hN", "-o", "%T %E", status=None).stdout.strip()

    def until(self, start):
        try:
            return eventually(lambda: (now := self.node()).startswith(start) and now)
        except AssertionError as error:
            error.add_note(f"{self.node()}\n{self._log.read_text()}")
            raise
