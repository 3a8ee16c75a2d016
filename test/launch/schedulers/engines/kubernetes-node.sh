# Adds controllers, a scheduler, DNS and one node to the API server of kubernetes-api.sh. It is sourced in new mount, UTS
# and cgroup namespaces too. Each line of the file `cgroups` is a hierarchy's mount point and the folder to show there.

hostname n1
while read -r mount folder; do mount --bind "$folder" "$mount"; done <cgroups
# /var/lib/kubelet, /var/lib/cni and the like are fixed in the programs.
for folder in /run /var/lib /var/log; do mount -t tmpfs tmpfs $folder; done
# The kubelet writes these, which all namespaces share, so it gets copies.
for setting in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops,keys/root_max{keys,bytes}}; do
  cat /proc/sys/$setting >"/run/${setting##*/}"
  mount --bind "/run/${setting##*/}" /proc/sys/$setting
done
mount --make-rshared /
ip link add node type bridge
ip addr add 10.89.0.1/24 dev node
ip link set node up

kube-controller-manager --kubeconfig=kubeconfig --secure-port=0 --leader-elect=false --flex-volume-plugin-dir="$PWD/flex" \
  --controllers=job,serviceaccount,endpointslice,garbagecollector,nodelifecycle,persistentvolume-binder &>controllers.log &
kube-scheduler --kubeconfig=kubeconfig --secure-port=0 --leader-elect=false &>scheduler.log &

cat >Corefile <<END
cluster.local:53 {
  bind 10.89.0.1
  kubernetes cluster.local {
    kubeconfig $KUBECONFIG test
  }
}
END
coredns &>coredns.log &

mkdir cni
cat >cni/pods.conflist <<END
{ "cniVersion": "0.4.0", "name": "pods", "plugins": [{ "type": "bridge", "bridge": "pods", "isDefaultGateway": true,
  "ipam": { "type": "host-local", "ranges": [[{ "subnet": "10.88.0.0/24" }]] } }] }
END
cat >containerd.toml <<END
version = 2
root = "$PWD/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:test"
restrict_oom_score_adj = true
disable_apparmor = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$PWD/cni" }
END
containerd --config containerd.toml &>containerd.log &

# The image of the process that holds a pod's namespaces.
mkdir pause
tar -C "$(dirname "$(command -v busybox)")" -cf pause/layer.tar busybox
cat >pause/config.json <<END
{ "os": "linux", "architecture": "$(dpkg --print-architecture)", "config": { "Cmd": ["/busybox", "sleep", "86400"] },
  "rootfs": { "type": "layers", "diff_ids": ["sha256:$(sha256sum <pause/layer.tar | cut -c -64)"] } }
END
echo '[{ "Config": "config.json", "RepoTags": ["localhost/pause:test"], "Layers": ["layer.tar"] }]' >pause/manifest.json
tar -C pause -cf pause.tar config.json layer.tar manifest.json
await 30 ctr --address /run/containerd/containerd.sock --namespace k8s.io images import pause.tar

cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: 127.0.0.1
authentication: { anonymous: { enabled: true }, webhook: { enabled: false } }
authorization: { mode: AlwaysAllow }
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
volumePluginDir: $PWD/flex
clusterDNS: [10.89.0.1]
clusterDomain: cluster.local
resolvConf: ""
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
oomScoreAdj: 0
makeIPTablesUtilChains: false
imageGCHighThresholdPercent: 100
evictionHard: { memory.available: 100Mi }
END
# The API server asks the kubelet for logs by the node's name.
printf '%s\n' "127.0.0.1 localhost n1" >hosts
mount --bind hosts /etc/hosts
kubelet --config kubelet.yaml --kubeconfig kubeconfig --root-dir "$PWD/kubelet" --cert-dir "$PWD/kubelet/pki" \
  --node-ip 10.89.0.1 &>kubelet.log &
await 90 kubectl wait node/n1 --for condition=Ready --timeout 1s
