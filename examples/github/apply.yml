name: Apply
on:
  push:
    branches: [main]
permissions:
  actions: read
  contents: read
  pull-requests: read
# Each merge waits its turn. By default a third would cancel the second, whose plan would then never run.
concurrency:
  group: cluster
  queue: max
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
          [ -n "$SSH_KEY" ] || exit 0
          eval "$(ssh-agent -s -t 6h)"
          printenv SSH_KEY | ssh-add -
          echo "SSH_AUTH_SOCK=$SSH_AUTH_SOCK" >>"$GITHUB_ENV"
          mkdir -p ~/.ssh && printenv KNOWN_HOSTS >>~/.ssh/known_hosts
      - uses: OWNER/clusterplan@main
        with:
          command: apply
