name: clusterplan
description: Show a cluster's plan in a pull request, apply that plan on merge, or look for drift.
inputs:
  command:
    description: plan, apply or drift
    required: true
  file:
    description: The cluster file. Each file gets a comment of its own.
    default: cluster.toml
  render:
    description: Whether a fork's plan runs helm and kustomize, and downloads what is public and pinned.
    default: "true"
  token:
    description: The token for comments, labels and saved plans.
    default: ${{ github.token }}
  comment-author:
    description: The login that the token comments as. Only its comments are trusted.
    default: github-actions[bot]
runs:
  using: composite
  steps:
    - shell: bash
      env:
        ACTION_REPOSITORY: ${{ github.action_repository }}
        ACTION_REF: ${{ github.action_ref }}
      run: bash "$GITHUB_ACTION_PATH/action/install.sh"
    - id: run
      shell: bash
      env:
        COMMAND: ${{ inputs.command }}
        CLUSTER_FILE: ${{ inputs.file }}
        RENDER: ${{ inputs.render }}
        TOKEN: ${{ inputs.token }}
        COMMENT_AUTHOR: ${{ inputs.comment-author }}
      run: bash "$GITHUB_ACTION_PATH/action/run.sh" "$COMMAND"
    - if: ${{ !cancelled() && steps.run.outputs.artifact }}
      uses: actions/upload-artifact@v4
      with:
        name: ${{ steps.run.outputs.artifact }}
        path: ${{ steps.run.outputs.saved-plan }}
        if-no-files-found: error
