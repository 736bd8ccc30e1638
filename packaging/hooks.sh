# What happens around an installation or a removal, for the package and scripts/install alike.
# The disk unit is never started, stopped or restarted here: starting it formats disks, and
# stopping it stops every workload that requires it.

units_before=/run/nodeagent-units-before-upgrade

systemd_is_running() {
    [ -d /run/systemd/system ]
}

units_under() {
    cat "$1"/lib/systemd/system/nodeagent*.service
}

reload_systemd() {
    if [ -e /dev/nvidiactl ] && [ ! -e /dev/char/195:255 ]; then
        echo "nodeagent: the units changed, so systemd must reload. Running containers may lose" \
            "their GPUs, because /dev/char has no links to them; restart those that do." >&2
    fi
    systemctl daemon-reload
}

before_install() {
    if systemd_is_running && [ -e "$1/lib/systemd/system/nodeagent.service" ]; then
        # One that is already there is from an upgrade that broke off, and is still the truth.
        [ -e "$units_before" ] || units_under "$1" >"$units_before"
    fi
}

after_install() {
    # A first installation needs no reload: systemd and udev find new files by themselves.
    [ -e "$units_before" ] || return 0
    units_under "$1" | cmp -s - "$units_before" || reload_systemd
    rm "$units_before"
    systemctl try-restart nodeagent.service ||
        echo "nodeagent: the daemon did not start again; see journalctl -u nodeagent." >&2
}

before_removal() {
    systemctl --quiet --no-reload disable nodeagent.service nodeagent-ssds.service
    if systemd_is_running; then
        systemctl stop nodeagent.service
    fi
}

after_removal() {
    if systemd_is_running; then
        reload_systemd
    fi
}
