#!/bin/sh
# The first process of a test host, in its new namespaces: boot.sh DIRECTORY NAME CGROUP=MOUNT...
# The host lives until standard input closes, so it cannot outlive the test run.
set -eu
directory=$1
hostname "$2"
shift 2

mount --make-rshared /
mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /dev/shm
mount --bind "$directory/lib" /var/lib
mount --bind "$directory/mnt" /mnt
mount --bind "$directory/../pool" "$directory/pool"
mount --bind "$directory/boot_id" /proc/sys/kernel/random/boot_id
mount -t overlay -o "lowerdir=/etc,upperdir=$directory/etc,workdir=$directory/etc.work" overlay /etc
# A virtual machine may have no DMI directory to bind over, so its parent is replaced.
mount --mkdir -t sysfs sysfs /run/sys
mount -t tmpfs tmpfs /sys/class
ln -s /run/sys/class/* /sys/class
ln -sfn "$directory/class/dmi" /sys/class/dmi
for cgroup; do
    mount --bind "${cgroup%%=*}" "${cgroup#*=}"
done
echo 0 >"$(findmnt --first-only --noheadings --types cgroup2 --output TARGET)/main/cgroup.procs"
ip link set lo up
# shellcheck disable=SC2086
[ -z "$NEXT_STAGE" ] || exec $NEXT_STAGE
exec tini -- sh -c 'echo booted; exec cat'
