#!/bin/sh
# Uses one volume after another for ever: writer.sh NOTES HOST VOLUME...
# NOTES is a directory that all hosts see. A lock there shows a second writer without asking berth,
# and the kernel drops it only when the writer is dead.
notes=$1 host=$2
shift 2

if [ "$1" = --write ]; then
    volume=$2
    exec 9>"$notes/lock.$volume"
    flock --nonblock 9 || echo "$(date +%T.%N) $host met a writer on $volume" >>"$notes/overlaps"
    read -r word </proc/sys/kernel/random/uuid
    echo "$word" >>/mnt/volume/words && echo "$volume $word" >>"$notes/written.$host"
    sleep 0.3
    # A host in trouble keeps its volume, so that a hand-over without proof meets it.
    while [ -e "$notes/stay.$host" ]; do sleep 0.2; done
    exit
fi

while :; do
    for volume; do
        berth run -v "$volume:/mnt/volume" -- sh "$0" "$notes" "$host" --write "$volume" || sleep 0.3
    done
done
