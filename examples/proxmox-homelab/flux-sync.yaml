apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata:
  name: apps
spec:
  url: https://git.example.com/homelab/apps.git
  ref:
    branch: main
  interval: 5m
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: apps
spec:
  sourceRef:
    kind: GitRepository
    name: apps
  interval: 10m
  prune: true
  decryption:
    provider: sops
    secretRef:
      name: sops-age
