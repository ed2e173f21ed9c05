name: Plan
on: pull_request
permissions:
  contents: read
  pull-requests: write
concurrency:
  group: plan-${{ github.event.number }}
  cancel-in-progress: true
jobs:
  plan:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false
      # A fork's run gets no secrets, and needs none.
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
          command: plan
