# Starts etcd and Kubernetes' API server on loopback, and writes `kubeconfig`. It is sourced in new network and PID
# namespaces, in an empty folder.

ip link set lo up
etcd --data-dir etcd --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379 \
  --listen-peer-urls http://127.0.0.1:2380 --initial-advertise-peer-urls http://127.0.0.1:2380 \
  --initial-cluster default=http://127.0.0.1:2380 &>etcd.log &

token=$(openssl rand -hex 16)
echo "$token,admin,1,system:masters" >tokens.csv
openssl genrsa -out accounts.key 2048 2>/dev/null
kube-apiserver --etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 --advertise-address=127.0.0.1 \
  --secure-port=6443 --endpoint-reconciler-type=none --cert-dir=certs --token-auth-file=tokens.csv \
  --service-cluster-ip-range=10.96.0.0/24 --service-account-issuer=https://localhost \
  --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key &>apiserver.log &

cat >kubeconfig <<END
apiVersion: v1
kind: Config
current-context: test
clusters: [{ name: test, cluster: { server: "https://127.0.0.1:6443", certificate-authority: "$PWD/certs/apiserver.crt" } }]
users: [{ name: admin, user: { token: "$token" } }]
contexts: [{ name: test, context: { cluster: test, user: admin } }]
END
export KUBECONFIG=$PWD/kubeconfig KUBECACHEDIR=$PWD/cache

await 90 kubectl get --raw=/readyz
# The strictest of Kubernetes' standards for pods.
kubectl create namespace training >/dev/null
kubectl label namespace training pod-security.kubernetes.io/{enforce,warn}=restricted >/dev/null
