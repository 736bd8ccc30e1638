"""The OCI image, run by crun inside a sandbox and with no cgroups."""

import json

from lab import packages

BUNDLE = "/run/container/bundle"


class Container:
    """It sees the sandbox's /dev and network, and is otherwise as the image says."""

    def __init__(self, sandbox, arch="x86_64"):
        self.sandbox = sandbox
        self.root = f"{BUNDLE}/rootfs"
        image = packages.package("image", arch)
        # With the machine's cgroups hidden, crun cannot change them.
        sandbox.shell(f"""
            mount -t tmpfs -o ro tmpfs /sys/fs/cgroup
            mkdir -p /run/container/layout
            tar -xf {image} -C /run/container/layout
            umoci unpack --image /run/container/layout:{packages.image_name()} {BUNDLE}
        """)
        self.config = config = json.loads(sandbox.path(f"{BUNDLE}/config.json").read_text())
        self.entrypoint = config["process"]["args"][:1]
        config["process"]["terminal"] = False
        linux = config["linux"]
        del linux["resources"]
        linux["namespaces"] = [{"type": kind} for kind in ("ipc", "mount", "pid", "uts")]
        config["mounts"] = [it for it in config["mounts"] if it["type"] != "cgroup"]
        config["mounts"] = [it for it in config["mounts"] if it["destination"][:4] != "/dev"]
        config["mounts"].append({"source": "/dev", "destination": "/dev", "options": ["rbind"]})

    def run(self, *argv, **options):
        self.config["process"]["args"] = list(argv)
        self.sandbox.write(f"{BUNDLE}/config.json", json.dumps(self.config))
        crun = "crun", "--cgroup-manager=disabled", "run", f"--bundle={BUNDLE}", "nodeagent"
        return self.sandbox.run(*crun, **options)
