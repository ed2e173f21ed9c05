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
          [ -n "$SSH_KEY" ] || exit 0
          eval "$(ssh-agent -s -t 6h)"
          printenv SSH_KEY | ssh-add -
          echo "SSH_AUTH_SOCK=$SSH_AUTH_SOCK" >>"$GITHUB_ENV"
          mkdir -p ~/.ssh && printenv KNOWN_HOSTS >>~/.ssh/known_hosts
      - uses: OWNER/clusterplan@main
        with:
          command: drift
