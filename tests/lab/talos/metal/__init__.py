"""Stand-ins for Metal3 and Talos, around real etcd and kube-apiserver."""
