# Installs or upgrades nodeagent in /usr/local, from the unpacked tarball that holds this script.
# --remove takes it away again, and keeps the settings, the state and the data.

prefix=/usr/local
home=$prefix/lib/nodeagent
manifest=$home/files-elsewhere
PATH=$PATH:/usr/sbin:/usr/bin:/sbin:/bin
source=$(dirname "$(readlink -f "$0")")
umask 022
IFS='
'

fail() {
    echo "$2" >&2
    exit "$1"
}

missing() {
    for program; do
        command -v "$program" >/dev/null || printf ' %s' "$program"
    done
}

check_machine() {
    [ ! -e /usr/lib/nodeagent ] || fail 1 "The nodeagent package is installed. Remove it first."
    [ "$source" != $prefix ] || fail 1 "Unpack the tarball anywhere but in $prefix."
    "$source/bin/nodeagent" --version >/dev/null || exit 1
    "$source/lib/nodeagent/bin/python" -I -c 'import pyudev; pyudev.Context()' 2>/dev/null ||
        fail 1 "Cannot find libudev. Install libudev1 or systemd-libs."
    programs=$(missing blkid find flock mkfs.ext4 mount)
    [ -z "$programs" ] || fail 1 "Cannot find$programs. Install first what is missing of\
 e2fsprogs, findutils, mount and util-linux."
}

# A hidden name beside a file's place, from which one rename installs it.
draft() {
    echo "$prefix/${1%/*}/.${1##*/}.new"
}

give_up() {
    rm -rf "$release"
    for file in $files; do rm -f "$(draft "$file")"; done
    cause=$(head -n 1 "$errors")
    rm "$errors"
    fail 1 "Not installed: ${cause:-interrupted}. An earlier installation is as it was."
}

# Beside an earlier installation, which still works.
copy_files() {
    cp -R "$source/lib/nodeagent/." "$release"
    sed -i "1s|.*|#!$home/current/bin/python -I|" "$release/launcher"
    chmod -R u=rwX,go=rX "$release"
    for file in $files; do install -D -p -m 644 "$source/$file" "$(draft "$file")"; done
    install -m 755 "$release/launcher" "$(draft bin/nodeagent)"
    sync --file-system "$release"
}

# Only renames, and after each of them the command works.
switch_over() {
    touch $manifest
    before_install $prefix
    ln -sfn "${release##*/}" $home/next
    mv -T $home/next $home/current
    for file in $files; do mv "$(draft "$file")" "$prefix/$file"; done
    printf "$prefix/%s\n" $files >$manifest.new
    grep -vxFf $manifest.new $manifest | xargs -r -d '\n' rm -f
    mv $manifest.new $manifest
    find $home -mindepth 1 -maxdepth 1 ! -name current ! -path "$release" ! -path $manifest \
        -exec rm -rf {} +
}

install_or_upgrade() {
    check_machine
    mkdir -p $home
    exec 9<$home
    flock --nonblock 9 || fail 75 "Another installation of nodeagent is under way."
    files=$(cd "$source" && find bin lib/systemd lib/udev share -type f)
    errors=$(mktemp) release=$(mktemp -d $home/release-XXXXXX)

    # A full disk draws a complaint for each file. The first says it all.
    exec 3>&2
    trap 'give_up 2>&3' EXIT
    trap exit HUP INT TERM
    copy_files 2>"$errors"
    trap '' HUP INT TERM
    trap - EXIT
    rm "$errors"

    switch_over
    after_install $prefix
    programs=$(missing mkfs.xfs mdadm cryptsetup nvme)
    [ -z "$programs" ] || echo "Cannot find$programs. XFS needs xfsprogs, RAID mdadm," \
        "encryption cryptsetup, and an NVMe erase nvme-cli." >&2
    echo "Installed. To turn it on: systemctl enable --now nodeagent-ssds nodeagent"
}

remove() {
    [ -e $manifest ] || fail 1 "This installer has put nothing in $prefix."
    before_removal $prefix
    xargs -r -d '\n' rm -f <$manifest
    rm -rf $home $prefix/share/nodeagent $prefix/share/doc/nodeagent
    after_removal
    echo "Removed. /etc/nodeagent, /var/lib/nodeagent and the SSDs are as they were."
}

case $* in
    '') action=install_or_upgrade ;;
    --remove) action=remove ;;
    *) fail 2 "usage: install [--remove]" ;;
esac
[ "$(id -u)" = 0 ] || fail 77 "Run it as root."
$action
