name: Plan
on:
  pull_request:
    # The label allow-downtime unblocks a plan.
    types: [opened, synchronize, reopened, labeled]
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
          [ -n "$SSH_KEY" ] || exit 0
          eval "$(ssh-agent -s -t 6h)"
          printenv SSH_KEY | ssh-add -
          echo "SSH_AUTH_SOCK=$SSH_AUTH_SOCK" >>"$GITHUB_ENV"
          mkdir -p ~/.ssh && printenv KNOWN_HOSTS >>~/.ssh/known_hosts
      - uses: OWNER/clusterplan@main
        with:
          command: plan
