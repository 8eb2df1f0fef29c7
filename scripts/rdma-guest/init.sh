# shellcheck shell=sh
# The guest's first process, in BusyBox's shell. It sets up the files and the cards, and then runs
# the commands that `run` puts in /spool, one at a time. If it fails, the guest stops.
set -eu

# The host's files, under a layer that keeps the guest's changes in its own memory.
mkdir /host /changes /guest
mount -t 9p -o trans=virtio,ro,cache=loose,msize=512000 host /host
mount -t tmpfs tmpfs /changes
mkdir /changes/upper /changes/work
mount -t overlay -o lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work overlay /guest
mount -t proc proc /guest/proc
mount -t sysfs sysfs /guest/sys
mount -t cgroup2 cgroup2 /guest/sys/fs/cgroup
mount -t devtmpfs devtmpfs /guest/dev
mkdir /guest/dev/shm
mount -t tmpfs tmpfs /guest/dev/shm
mount -t tmpfs tmpfs /guest/run
ln -s /proc/self/fd /guest/dev/fd
mount --bind /guest/dev /dev
# In each process, the verbs provider would search all of the kernel's symbols for a GPU driver.
mount --bind /dev/null /guest/proc/kallsyms

hostname localhost
# shellcheck disable=SC3045 # BusyBox has the option.
ulimit -l unlimited
# The large MTU lets RoCE use its largest packets, which cost the least to emulate.
PATH=$PATH:/usr/bin:/usr/sbin chroot /guest /bin/sh -es <<'CARDS'
ip link set lo up
for card in 0 1; do
    ip link add net$card mtu 4200 type dummy
    ip address add 10.98.$card.1/24 dev net$card
    ip link set net$card up
    rdma link add rxe$card type rxe netdev net$card
done
CARDS

# The second serial port brings the name of a job, and takes back that name and an exit status.
exec 3<>/dev/ttyS1
stty -echo -onlcr <&3
echo ready >/spool/ready

run_job() {
    status=0
    echo 0 >"$group/cgroup.procs"
    chroot /guest /bin/bash -c "$(cat "/spool/$job/command")" \
        </dev/null >>"/spool/$job/stdout" 2>>"/spool/$job/stderr" 3>&- || status=$?
    echo "$job $status" >&3
}

group=
while read -r job <&3; do
    # The host may have given up on the last job.
    [ -z "$group" ] || echo 1 >"$group/cgroup.kill"
    group=/guest/sys/fs/cgroup/$job
    mkdir "$group"
    run_job &
done
