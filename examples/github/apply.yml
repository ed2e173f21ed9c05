name: Apply
on:
  push:
    branches: [main]
permissions:
  actions: read
  contents: read
  pull-requests: read
# Runners share no state, so this is what keeps two applies apart.
concurrency: cluster
jobs:
  apply:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false
      - name: Let clusterplan log in
        env:
          SSH_KEY: ${{ secrets.CLUSTER_SSH_KEY }}
          KNOWN_HOSTS: ${{ vars.CLUSTER_KNOWN_HOSTS }}
        run: |
          umask 077 && mkdir -p ~/.ssh
          printenv SSH_KEY >~/.ssh/id_ed25519
          printenv KNOWN_HOSTS >~/.ssh/known_hosts
      - uses: OWNER/clusterplan@main
        with:
          command: apply
