name: Drift
on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
permissions:
  contents: read
jobs:
  drift:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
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
          command: drift
