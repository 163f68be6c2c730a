#!/bin/sh
# Goes on from boot.sh, and makes systemd the host's first process: systemd.sh DIRECTORY SHOWN...
# systemd takes charge of all that it sees, so it gets a root of its own, in which the machine's
# files and kernel settings are read-only or missing.
set -eu
directory=$1
shift
root=$directory/root

mount --make-rprivate /
mount --bind "$root" "$root"
cd "$root"
mount -t overlay -o "lowerdir=/usr,upperdir=$directory/usr,workdir=$directory/usr.work" overlay usr
mount -t tmpfs tmpfs usr/local
for shown; do
    mount --mkdir --bind -o ro "$shown" ".$shown"
done
mount --mkdir --bind "$(dirname "$directory")" ".$(dirname "$directory")"
mount --bind "$directory/pool" ".$directory/pool"
mount -t proc proc proc
mount --bind -o ro proc/sys proc/sys
mount --bind "$directory/boot_id" proc/sys/kernel/random/boot_id
mount -t sysfs sysfs sys
mount -o remount,bind,ro sys
mount -t tmpfs tmpfs sys/class
cp -r "$directory/class/dmi" sys/class
mount --bind dev dev
mount -o remount,bind,dev dev

cgroup=$(findmnt --first-only --noheadings --types cgroup2 --output TARGET)/systemd
mkdir "$cgroup"
mount --bind "$cgroup" sys/fs/cgroup
exec 3<&0
(trap '' TERM; cat <&3; kill -s RTMIN+14 1) &
echo 0 >"$cgroup/cgroup.procs"

# Units that Debian starts by itself would set up the machine. The last stage of a shutdown, which
# deals with disks, is left out as well.
if [ ! -L usr/lib/systemd/systemd-shutdown ]; then
    rm -r usr/lib/systemd/system/*.wants
    find usr/lib/systemd/system-generators ! -type d ! -name '*fstab*' -delete
    ln -sf /bin/true usr/lib/systemd/systemd-shutdown
fi

pivot_root . mnt
umount --lazy /mnt
mount --make-rshared /
echo booted
exec unshare --cgroup setpriv --bounding-set=-sys_boot,-sys_time,-sys_module,-sys_rawio,-audit_control \
    env -i container=test /lib/systemd/systemd --unit=multi-user.target >/dev/null 2>&1
