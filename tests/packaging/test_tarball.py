import re

import pytest

from lab import packages
from lab.installation import add_program, check_that_it_works, overlay
from lab.sandbox import NOBODY
from nodeagent.cli.app import COMMANDS

INSTALLED = "/usr/local/bin/nodeagent"
SHIMS = {"PATH": "/run/shims:/usr/sbin:/usr/bin"}


@pytest.fixture
def node(sandbox):
    """Has the tarball unpacked in /run/tarball, and nothing in /usr/local."""
    overlay(sandbox, "/usr", "/usr")
    sandbox.shell("mount -t tmpfs -o mode=755 tmpfs /usr/local")
    overlay(sandbox, packages.unpacked("tarball"), "/run/tarball")
    return sandbox


def install(node, *arguments, **options):
    return node.run("/run/tarball/install", *arguments, **options)


def files(node):
    return node.shell("find /usr/local /etc/systemd/system ! -type d -ipath '*nodeagent*' | sort")


def test_it_runs_from_where_it_is_unpacked_and_leaves_a_job_its_environment(node):
    overlay(node, packages.unpacked("tarball"), "'/run/with space'")
    node.run("ln", "-s", "with space/bin/nodeagent", "/run/link")
    check_that_it_works(node, "/run/link")

    job = {"PYTHONHOME": "/a/job's", "machine": "its own", "PATH": "/usr/bin"}
    seen = node.run("/run/link", "exec", "jax", "--", "/usr/bin/env", env=job).stdout
    assert {f"{name}={value}" for name, value in job.items()} <= set(seen.splitlines())
    assert not re.search("^(LD_|SSL_|_nodeagent)", seen, re.MULTILINE)


def test_it_is_installed_upgraded_and_removed(node):
    (blank,) = node.add_google_ssds(1)
    install(node, user=NOBODY, status=77)
    install(node, "--remove", status=1)
    node.shell("chmod -R go= /run/tarball/lib/nodeagent/bin; umask 077; /run/tarball/install")
    assert blank.image.stat().st_blocks == 0
    node.remove_disk(blank)
    assert "/etc/systemd" not in files(node)
    assert node.shell("find /usr/local /etc/nodeagent ! -type l -perm /022") == ""
    node.run(INSTALLED, "config", user=NOBODY, env={"PYTHONHOME": "/a/job's"})
    check_manual_and_completion(node)

    node.configure("node.task = 7")
    node.shell("""
        cd /usr/local
        touch lib/nodeagent/of-an-older-release share/doc/nodeagent/older-release.md
        echo $PWD/share/doc/nodeagent/older-release.md >>lib/nodeagent/files-elsewhere
        systemctl enable $(grep -l '^.Install]' lib/systemd/system/* | xargs -n1 basename)
    """)
    install(node)
    assert "older-release" not in files(node)
    assert node.shell("ls -d /usr/local/lib/nodeagent/release-* | wc -l") == "1\n"
    check_that_it_works(node, INSTALLED)
    assert "task:7" in node.run(INSTALLED, "devices").stdout

    install(node, "--remove")
    assert files(node) == ""
    node.run("mountpoint", "/mnt/disks/ssd0")
    node.run("ls", "/etc/nodeagent/nodeagent.toml", "/var/lib/nodeagent/registry.db")


def check_manual_and_completion(node):
    manual = node.shell(r"zcat /usr/local/share/man/man1/nodeagent.1.gz | tr -d '\\'")
    assert [name for name in COMMANDS if f"nodeagent {name}\n" not in manual] == []
    completions = node.shell(f"""
        source /usr/local/share/bash-completion/completions/nodeagent
        COMP_WORDS=(nodeagent mou) COMP_CWORD=1
        _nodeagent_completion {INSTALLED}
        echo "${{COMPREPLY[@]}}"
    """)
    assert completions == "mount-ssds\n"
    zsh = node.path("/usr/local/share/zsh/site-functions/_nodeagent").read_text()
    assert zsh.startswith("#compdef nodeagent\n")


@pytest.mark.parametrize(
    ("trouble", "message"),
    [
        ("shim uname 'echo aarch64'", "is for x86_64, and this machine is aarch64"),
        ("shim getconf 'echo glibc 2.26'", "glibc 2.28 or later, and this machine has glibc 2.26"),
        ("shim getconf 'echo glibc 2.9'", "has glibc 2.9"),
        ("shim getconf 'exit 1'", "has no glibc"),
        ("rm /usr/sbin/mkfs.ext4", "Cannot find mkfs.ext4. Install"),
        ("mkdir /usr/lib/nodeagent", "package is installed"),
        ("shim sync 'kill -TERM $PPID'", "An earlier installation is as it was"),
        ("mount -o remount,size=130m /usr/local", "No space left on device"),
        ("exec 8</usr/local/lib/nodeagent; flock 8", "under way"),
    ],
)
def test_a_failed_upgrade_says_why_and_changes_nothing(node, trouble, message):
    install(node)
    before = files(node)
    shim = 'shim() { printf "#!/bin/sh\\n$2\\n" | install -D /dev/stdin /run/shims/$1; }'
    result = node.run(
        "bash", "-c", f"{shim}\n{trouble}\n/run/tarball/install", env=SHIMS, status=None
    )

    assert result.returncode in (1, 75)
    (said,) = result.stderr.splitlines()
    assert message in said
    assert files(node) == before
    node.run(INSTALLED, "config")


def test_without_libudev_nothing_is_installed(node):
    node.shell("rm /usr/lib/*/libudev.so*")
    assert "Cannot find libudev" in install(node, status=1).stderr
    assert files(node) == ""


def test_it_works_wherever_an_upgrade_is_killed_and_the_next_one_tidies_up(node):
    install(node)
    count = len(files(node).splitlines())
    for program, killed_at in [("chmod", "-R"), ("mv", "/current"), ("mv", "/bin/nodeagent")]:
        kill = f'case "$*" in *{killed_at}*) kill -KILL $PPID; esac'
        add_program(node, f"/run/shims/{program}", f'/usr/bin/{program} "$@"; {kill}')
        install(node, env=SHIMS, status=-9)
        node.path(f"/run/shims/{program}").unlink()
        node.run(INSTALLED, "config")

    install(node)
    assert len(files(node).splitlines()) == count
