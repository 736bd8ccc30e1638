"""A whole Kubernetes node in a sandbox: control plane, containerd and a kubelet that runs pods.

A kubelet writes sysctls and cgroups that are the whole machine's. `confine` puts them out of its
reach, and nothing starts until `check_confined` has seen that they are.
"""

import json
import os
import stat
import subprocess
import sys
import time
from pathlib import Path

from lab import packages
from lab.cache import cached
from lab.kubernetes import PROGRAMS, SERVICE_ADDRESS, Kubernetes
from lab.network import eventually
from lab.sandbox import ENVIRONMENT

FILES = Path(__file__).with_name("kubelet_files")
NAME = "kubelet-node"
ADDRESS = "10.77.0.2"
SYSCTLS = ("vm/overcommit_memory", "kernel/panic", "kernel/panic_on_oops")
DEBIAN_PACKAGES = ("containerd", "containernetworking-plugins")
KERNEL_LOG = os.makedev(1, 11)
# A privileged pod gets the capabilities that containerd has.
WITHOUT = "--bounding-set=-syslog,-sys_boot,-sys_module,-sys_rawio,-sys_time"
CONTROLLERS = (
    "daemonset,garbagecollector,job,nodelifecycle,persistentvolume-binder,pv-protection,"
    "pvc-protection,resourcequota,root-ca-cert-publisher,serviceaccount"
)


class NotConfinedError(Exception):
    pass


def machine_settings():
    """What a kubelet changes when it can: compare it before and after."""
    sysctls = {name: Path("/proc/sys", name).read_text() for name in SYSCTLS}
    return sysctls, sorted(Path("/sys/fs/cgroup").glob("**/*kube*/"))


def confine(sandbox):
    sandbox.run("bash", FILES / "confine.sh", Path("/proc/self/ns/mnt").readlink())


def check_confined(sandbox):
    """It only looks, and writes nothing."""
    if leaks := [*_shared_namespaces(sandbox), *_writable(sandbox), *_real_devices(sandbox)]:
        raise NotConfinedError("; ".join(leaks))


def _shared_namespaces(sandbox):
    for kind in ("mnt", "net", "pid", "uts"):
        if Path(f"/proc/{sandbox.pid}/ns/{kind}").samefile(f"/proc/self/ns/{kind}"):
            yield f"the {kind} namespace is the machine's"


def _writable(sandbox):
    for line in Path(f"/proc/{sandbox.pid}/mountinfo").read_text().splitlines():
        target, options = line.split()[4:6]
        kind = line.partition(" - ")[2].split()[0]
        if kind in ("cgroup", "cgroup2", "sysfs") and "ro" not in options.split(","):
            yield f"{target} is writable"
    for folder in sandbox.path("/proc/sys").iterdir():
        if folder.name != "net" and not os.statvfs(folder).f_flag & os.ST_RDONLY:
            yield f"/proc/sys/{folder.name} is writable"
    for name in SYSCTLS:
        if sandbox.path(f"/proc/sys/{name}").stat().st_dev != sandbox.path("/run").stat().st_dev:
            yield f"{name} is the machine's"


def _real_devices(sandbox):
    ours = {disk.number for disk in sandbox.disks}
    for folder, _, names in os.walk(sandbox.path("/dev")):
        for name in names:
            found = Path(folder, name).lstat()
            disk = stat.S_ISBLK(found.st_mode) and found.st_rdev not in ours
            if disk or (stat.S_ISCHR(found.st_mode) and found.st_rdev == KERNEL_LOG):
                yield f"/dev holds the machine's {name}"


class Kubelet:
    """Its Node is NAME. It has the working tree's image, and runs until the sandbox shuts down."""

    def __init__(self, sandbox, *flags):
        check_confined(sandbox)
        self.sandbox = sandbox
        sandbox.shell(f"""
            ip link add eth0 type veth peer uplink
            ip address add {ADDRESS}/24 dev eth0
            ip address add {SERVICE_ADDRESS}/32 dev lo
            ip link set uplink up
            ip link set eth0 up
            ip route add default dev eth0
        """)
        self.api = Kubernetes(sandbox, flags=["--kubelet-preferred-address-types=InternalIP"])
        self._admin = self.api.kubeconfig("admin")
        self._start_control_plane()
        self._start_containerd()
        # It needs a kernel log. This one goes again, or it would take the lines that tests write.
        os.mkfifo(kernel_log := sandbox.path("/dev/kmsg"))
        self.api.launch("sh", "-c", "exec sleep infinity 3<>/dev/kmsg")
        self.api.launch(
            *("setpriv", WITHOUT, PROGRAMS / "kubelet", f"--config={FILES}/kubelet.yaml"),
            *(f"--kubeconfig={self.api.kubeconfig('kubelet')}", f"--hostname-override={NAME}"),
            *(f"--node-ip={ADDRESS}", *flags),
        )
        self.api.retry(self._check_ready)
        kernel_log.unlink()

    def _check_ready(self):
        assert self.api.conditions(NAME)["Ready"]["status"] == "True"

    def _start_control_plane(self):
        alone = f"--kubeconfig={self._admin}", "--leader-elect=false", "--secure-port=0"
        self.api.launch(PROGRAMS / "kube-scheduler", *alone)
        self.api.launch(
            *(PROGRAMS / "kube-controller-manager", *alone, f"--controllers={CONTROLLERS}"),
            *(f"--root-ca-file={self.api.certificate}", "--flex-volume-plugin-dir=/run/flex"),
        )
        # In place of kube-proxy, for the one Service that there is.
        self.api.launch(
            *("systemd-socket-activate", f"--listen={SERVICE_ADDRESS}:443"),
            *("/lib/systemd/systemd-socket-proxyd", f"{self.api.host}:6443"),
        )

    def _start_containerd(self):
        self.sandbox.write("/run/cni/10-pods.conflist", (FILES / "cni.conflist").read_text())
        wrapper = f'#!/bin/sh\nexec {sys.executable} -IS {FILES}/crun.py "$@"\n'
        self.sandbox.write("/run/confined-crun", wrapper)
        self.sandbox.path("/run/confined-crun").chmod(0o755)
        self.sandbox.path("/run/debian").symlink_to(_debian_programs())
        self.api.launch(
            *("setpriv", WITHOUT, "env", f"PATH=/run/debian/usr/bin:{ENVIRONMENT['PATH']}"),
            *("containerd", f"--config={FILES}/containerd.toml"),
        )
        eventually(self.sandbox.path("/run/containerd/containerd.sock").exists)
        self.sandbox.shell(f"""
            mkdir /run/images && cd /run/images
            tar -xf {packages.package("image")}
            umoci config --image .:{packages.image_name()} --tag localhost/pause:1 \\
                --config.entrypoint=bash --config.cmd=-c \\
                --config.cmd='trap exit TERM; sleep infinity & wait'
            tar -c * | /run/debian/usr/bin/ctr --namespace k8s.io images import -
            rm -r /run/images
        """)

    def run(self, *argv, **options):
        """Run a program as the cluster's administrator, with kubectl and helm on the PATH."""
        env = {"KUBECONFIG": str(self._admin), "PATH": f"{ENVIRONMENT['PATH']}:{PROGRAMS}"}
        return self.sandbox.run(*argv, env=env, **options).stdout

    def apply(self, manifests):
        self.sandbox.write("/run/manifests.yaml", manifests)
        self.run("kubectl", "apply", "--filename=/run/manifests.yaml")

    def pods(self, namespace="default"):
        listed = self.api.request("GET", f"/api/v1/namespaces/{namespace}/pods")["items"]
        return {pod["metadata"]["name"]: pod for pod in listed}

    def until(self, condition):
        """Wait for a condition, and say what the cluster was doing if it never holds."""
        try:
            return eventually(lambda: condition() or time.sleep(0.4), timeout=180)
        except AssertionError as error:
            error.add_note(self.run("kubectl", "get", "events,pods", "--all-namespaces"))
            error.add_note(self.sandbox.shell("tail -n 30 /var/log/pods/*/*/*.log", status=None))
            error.add_note(json.dumps(self.api.node(NAME)["spec"]))
            raise


def _debian_programs():
    """Unpacked and not installed, so that no service starts on the machine."""

    def unpack(folder):
        subprocess.run(["apt-get", "download", "-qq", *DEBIAN_PACKAGES], cwd=folder, check=True)
        for deb in list(folder.glob("*.deb")):
            subprocess.run(["dpkg-deb", "--extract", deb, folder], check=True)
            deb.unlink()

    return cached("containerd", map(str.encode, DEBIAN_PACKAGES), unpack)
