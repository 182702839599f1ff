#!/usr/bin/env bash
# A private SLURM cluster of two nodes on this machine, to rehearse on. Its GPUs are pretend ones, so ranks use the CPU.
#
#   slurm/local_cluster.sh install            Debian's or Ubuntu's packages; needs root or sudo
#   eval "$(slurm/local_cluster.sh start)"    in a temporary folder; this shell's sbatch and squeue then talk to it
#   slurm/local_cluster.sh stop
set -euo pipefail
PATH="$PATH:/usr/sbin"

install() {
    command -v slurmctld slurmd sbatch munged | [[ $(wc -l) == 4 ]] && return
    local sudo=
    (( EUID == 0 )) || sudo=sudo
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq slurmctld slurmd slurm-client munge
}

start() {
    command -v slurmctld >/dev/null || { echo "Error: SLURM is missing. Run $0 install." >&2; exit 2; }
    local home host ports node
    home=$(mktemp -d -t segre-slurm.XXXXXX) host=$(hostname -s)
    read -ra ports < <(python3 -c '
import socket
print(*[server.getsockname()[1] for server in [socket.create_server(("127.0.0.1", 0)) for _ in range(3)]])')
    mkdir "$home"/{state,n1,n2}
    # The folder is closed to other users, so only its owner can get the credentials that the daemons ask for.
    (umask 077 && head -c 128 /dev/urandom >"$home/munge.key")

    cat >"$home/slurm.conf" <<END
ClusterName=rehearsal
SlurmctldHost=$host(127.0.0.1)
SlurmctldPort=${ports[0]}
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthInfo=socket=$home/munge.socket
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/%n
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/%n.pid
SlurmctldLogFile=$home/slurmctld.log
SlurmdLogFile=$home/%n.log
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0,bf_interval=1
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
GresTypes=gpu
# The nodes claim what the scripts ask for, whatever this machine has.
SlurmdParameters=config_overrides
NodeName=DEFAULT CPUs=16 RealMemory=70000 Gres=gpu:2
NodeName=n1 NodeHostname=$host NodeAddr=127.0.0.1 Port=${ports[1]}
NodeName=n2 NodeHostname=$host NodeAddr=127.0.0.1 Port=${ports[2]}
PartitionName=normal Nodes=n[1-2] Default=YES GraceTime=20
PartitionName=urgent Nodes=n[1-2] PriorityTier=2
END
    echo "NodeName=n[1-2] Name=gpu File=/dev/null,/dev/zero Flags=no_gpu_env" >"$home/gres.conf"

    export SLURM_CONF="$home/slurm.conf"
    trap 'tail "$(dirname "$SLURM_CONF")"/*.log >&2; stop' EXIT
    {
        munged --force --socket="$home/munge.socket" --key-file="$home/munge.key" --pid-file="$home/munged.pid" \
            --log-file="$home/munged.log" --seed-file="$home/munge.seed"
        slurmctld
        for node in n1 n2; do slurmd -N "$node"; done
    } >&2 </dev/null
    for _ in {1..100}; do
        if [[ $(sinfo --noheader --partition=normal --states=idle --format=%D) == 2 ]]; then
            # The node names do not resolve, and the daemons and all ranks share this machine's cores.
            echo "export SLURM_CONF=${SLURM_CONF@Q} MASTER_ADDR=127.0.0.1 GLOO_SOCKET_IFNAME=lo"
            echo "export SBATCH_GPUS_PER_NODE=1 CUDA_VISIBLE_DEVICES= DS_ACCELERATOR=cpu OMP_NUM_THREADS=1"
            local extensions="${TORCH_EXTENSIONS_DIR:-$home/extensions}"  # so that jobs do not each compile DeepSpeed's
            echo "export TORCH_EXTENSIONS_DIR=${extensions@Q}"
            trap - EXIT
            return
        fi
        sleep 0.3
    done
    exit 1
}

stop() {
    local home
    home=$(dirname "${SLURM_CONF:-}")
    [[ $home == */segre-slurm.* && -d $home ]] || { echo "Error: SLURM_CONF names no such cluster." >&2; exit 2; }
    scancel --full --signal=KILL --user="$(id -un)" || true
    for _ in {1..50}; do [[ -n $(squeue --noheader --states=running,completing) ]] && sleep 0.2 || break; done
    cat "$home"/*.pid | xargs -r kill
    sleep 1
    rm -rf "$home"
}

case ${1:-} in
    install | start | stop) "$1" ;;
    *) echo "Usage: $0 install | start | stop" >&2; exit 2 ;;
esac
