# Process 1 of a sandbox: hides the machine's disks and state, then waits for its input to close.
# Arguments: the sandbox's folder, its host name, and folders to open up for other users.
set -eu
folder=$1
echo "$2" >/proc/sys/kernel/hostname
shift 2
umask 022

overlay() {
    mkdir -p "$folder/upper$1" "$folder/work$1"
    mount -t overlay -o "lowerdir=$1,upperdir=$folder/upper$1,workdir=$folder/work$1" overlay "$1"
}

[[ -d $folder/upper ]] && first_boot=false || first_boot=true
mount -t proc proc /proc
for path in /etc /home /var/lib /var/log "$@"; do overlay "$path"; done
for path in /dev /run /mnt; do mount -t tmpfs -o mode=755 tmpfs "$path"; done
if $first_boot; then
    rm -rf /etc/nodeagent /var/lib/nodeagent
fi

mknod -m 666 /dev/null c 1 3
mknod -m 666 /dev/zero c 1 5
mknod -m 666 /dev/full c 1 7
mknod -m 666 /dev/random c 1 8
mknod -m 666 /dev/urandom c 1 9
mknod -m 666 /dev/tty c 5 0
mkdir -p /dev/disk/by-id /dev/pts
mkdir -m 1777 /dev/shm /run/home
mount -t devpts -o newinstance,ptmxmode=666 devpts /dev/pts
ln -s pts/ptmx /proc/self/fd /dev/
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
ip link set lo up

echo ready
read -r || true
