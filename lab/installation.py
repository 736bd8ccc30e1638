"""What the tests of every way to install share."""


def check_that_it_works(sandbox, *nodeagent):
    """`nodeagent` is the command line that starts it."""
    (disk,) = sandbox.add_google_ssds(1)
    sandbox.run(*nodeagent, "--help")  # Imports every command.
    sandbox.run(*nodeagent, "up")
    assert sandbox.run("findmnt", "-no", "TARGET", disk.device).stdout.endswith("/mnt/disks/ssd0\n")
    assert 'job_name: "worker"' in sandbox.run(*nodeagent, "server-def").stdout


def overlay(sandbox, lower, target):
    """Show a folder at `target` in the sandbox, where it may be changed."""
    sandbox.shell(f"""
        cd $(mktemp -d -p /run)
        mkdir -p -m 755 upper work {target}
        mount -t overlay -o lowerdir={lower},upperdir=$PWD/upper,workdir=$PWD/work overlay {target}
    """)


def add_program(sandbox, path, script):
    sandbox.write(path, f"#!/bin/sh\n{script}\n")
    sandbox.path(path).chmod(0o755)
