#!/usr/bin/env bash
# Trains the digits in real pods, on a one-node Kubernetes in namespaces and cgroups of its own, and kills one pod on the
# way. The model must have the bits of an unbroken run's. It needs root, a built dist/, Kubernetes' servers, kubectl, etcd,
# coredns, and Debian's containerd, runc, containernetworking-plugins and busybox-static.
# Usage: scripts/train-in-pods.sh IMAGE.tar [POD_TO_KILL [FLAG OF scull launch]...]
# IMAGE.tar holds localhost/scull:test, from `docker save` or build-image.sh. POD_TO_KILL is pserver-1 by default.
set -euo pipefail
archive=$(realpath -e "${1:?give the archive of the image}")
project=$(realpath "$(dirname "$0")/..")
victim=${2:-pserver-1}
hash kube-apiserver kube-controller-manager kube-scheduler kubelet kubectl etcd coredns containerd runc busybox

# Each hierarchy's mount point, and the folder there of this process's cgroup.
own_cgroups() {
  local mount procs
  for mount in $(findmnt --types cgroup,cgroup2 --noheadings --list --output TARGET); do
    procs=$(grep -rlx --include=cgroup.procs "$1" "$mount" | head -n 1)
    echo "$mount $(dirname "$procs")"
  done
}

if (($$ != 1)); then
  scratch=$(mktemp -d)
  group=scull-pods-$$
  own_cgroups $$ | sed "s|\$|/$group|" >"$scratch/cgroups"
  clean_up() {
    set +e
    [[ -z ${inner:-} ]] || { kill -KILL "$inner" && wait "$inner"; } 2>/dev/null
    while read -r _ folder; do
      for _ in {1..100}; do
        [[ -d $folder ]] || break
        find "$folder" -depth -type d -delete 2>/dev/null || sleep 0.2
      done
      [[ ! -d $folder ]] || echo "Could not remove $folder" >&2
    done <"$scratch/cgroups"
    rm -rf --one-file-system "$scratch"
  }
  trap clean_up EXIT
  (
    while read -r _ folder; do
      mkdir "$folder"
      for file in cpuset.cpus cpuset.mems; do
        [[ ! -e $folder/$file ]] || cat "$folder/../$file" >"$folder/$file"
      done
      echo $BASHPID >"$folder/cgroup.procs"
    done <"$scratch/cgroups"
    # Every process, mount and link ends with the first process of these namespaces.
    TMPDIR=$scratch exec unshare --net --mount --uts --ipc --cgroup --pid --fork --kill-child --mount-proc \
      "$0" "$archive" "$victim" "${@:3}"
  ) &
  inner=$!
  wait $inner && code=0 || code=$?
  inner=
  exit $code
fi

cd "$TMPDIR"
source "$project/test/launch/schedulers/engines/await.sh"
source "$project/test/launch/schedulers/engines/kubernetes-api.sh"
source "$project/test/launch/schedulers/engines/kubernetes-node.sh"
ctr --address /run/containerd/containerd.sock --namespace k8s.io images import "$archive" >/dev/null
kubectl config set-context --current --namespace training >/dev/null

mkdir runs data
chown 1000 runs
cp "$project"/examples/digits/*.gz data
kubectl create --filename - <<END
apiVersion: v1
kind: PersistentVolume
metadata: { name: runs }
spec: { capacity: { storage: 10Gi }, accessModes: [ReadWriteOnce, ReadWriteMany], hostPath: { path: "$PWD/runs" } }
---
apiVersion: v1
kind: PersistentVolume
metadata: { name: data }
spec: { capacity: { storage: 1Gi }, accessModes: [ReadOnlyMany], hostPath: { path: "$PWD/data" } }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: { name: data }
spec: { accessModes: [ReadOnlyMany], resources: { requests: { storage: 1Gi } } }
END

scull() { node "$project/dist/cli/main.js" "$@"; }
job=$project/examples/digits/job.yaml
out='a "run" of $(HOME) $$'
report() {
  kubectl get jobs,pods --output wide
  kubectl logs --prefix --tail 12 --selector app.kubernetes.io/instance=digits
}
trap 'report; kubectl events --types Warning' EXIT
scull launch kubernetes "$job" --name digits --namespace training --image localhost/scull:test --data-claim data \
  --out "$out" --trainers 2 --pservers 2 --memory 1Gi "${@:3}"

have_ended() { kubectl get job/digits-trainer --output 'jsonpath={.status.conditions[*].type}' | grep -E 'Complete|Failed'; }
is_under_way() { grep -qs '"pass":2' "runs/$out/metrics.jsonl"; }
has_news() { is_under_way || have_ended; }
await 300 has_news
is_under_way
# A server is ready only once it has answered its probe.
kubectl wait pods --all --for condition=Ready --timeout 30s
pod=$(kubectl get pods --selector "job-name=digits-${victim%-*},batch.kubernetes.io/job-completion-index=${victim##*-}" \
  --output 'jsonpath={.items[0].status.containerStatuses[0].containerID}')
echo "Killing $victim after $(wc -l <"runs/$out/metrics.jsonl") passes"
ctr --address /run/containerd/containerd.sock --namespace k8s.io tasks kill --signal SIGKILL "${pod#*://}"

await 600 have_ended
kubectl wait jobs --all --for condition=Complete --timeout 30s
[[ $(kubectl get "job/digits-${victim%-*}" --output 'jsonpath={.status.failed}') == 1 ]]
report
trap - EXIT

scull train "$job" --out unbroken --device cpu --set cluster.slices=2 >/dev/null
# A safetensors file is the length of its header, the header, and the values.
values() { tail -c +$((9 + $(od -An -N8 -tu8 "$1/model.safetensors"))) "$1/model.safetensors"; }
values unbroken >expected
values "runs/$out" | cmp - expected
echo "The model has the bits of an unbroken run's"
