"""A stand-in for the k3s executable, which launches real etcd, Kubernetes and containerd."""
