# Starts Slurm with two nodes, n1 and n2, each with a network and a host name of its own. It is sourced in new network,
# mount, UTS and PID namespaces, in an empty folder.

mount -t tmpfs tmpfs /run
hostname head
ip link set lo up
ip link add switch type bridge
ip addr add 10.77.0.10/24 dev switch
ip link set switch up
printf '%s\n' "127.0.0.1 localhost" "10.77.0.10 head" "10.77.0.1 n1" "10.77.0.2 n2" >hosts
mount --bind hosts /etc/hosts

cat >slurm.conf <<END
ClusterName=test
SlurmctldHost=head(10.77.0.10)
SlurmUser=root
ReturnToService=2
AuthType=auth/munge
AuthInfo=socket=/run/munge.sock
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
KillWait=5
GresTypes=gpu
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/%n
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/%n.pid
NodeName=n[1-2] NodeAddr=10.77.0.[1-2] CPUs=8 RealMemory=4096 Gres=gpu:soft:2
PartitionName=main Nodes=ALL Default=YES State=UP
END
# Each node has two GPUs, whose device files stand for nothing: they are copies of /dev/null.
for i in 0 1; do mknod /run/gpu$i c 1 3; done
echo 'Name=gpu Type=soft File=/run/gpu[0-1]' >gres.conf
# Slurm 22 cannot tell which version to use where both are mounted.
[[ $(stat -fc %T /sys/fs/cgroup) == cgroup2fs ]] || echo CgroupPlugin=cgroup/v1 >cgroup.conf
export SLURM_CONF=$PWD/slurm.conf

mkdir state n1 n2
mungekey --create --keyfile /run/munge.key
munged --force --key-file /run/munge.key --socket /run/munge.sock --pid-file /run/munge.pid \
  --log-file /run/munge.log --seed-file /run/munge.seed
slurmctld -D &>slurmctld.log &

for i in 1 2; do
  ip netns add n$i
  ip link add to-n$i master switch up type veth peer name eth0 netns n$i
  ip -n n$i addr add 10.77.0.$i/24 dev eth0
  ip -n n$i link set eth0 up
  ip -n n$i link set lo up
  # As on Debian, a node finds its own name on loopback.
  sed "s/^10.77.0.$i /127.0.1.1 /" hosts >n$i.hosts
  nsenter --net=/run/netns/n$i unshare --uts --mount \
    sh -c "hostname n$i && mount --bind n$i.hosts /etc/hosts && exec slurmd -D -N n$i" &>n$i.log &
done

are_idle() { [[ $(sinfo --noheader --states=idle --responding --format=%D) == 2 ]]; }
await 40 are_idle
