# Use the merge method "semi-linear history" or "fast-forward", so that what is planned is what is merged.
# Set these CI/CD variables, not protected, because merge requests need them:
#   CLUSTER_SSH_KEY          a file: the private key
#   CLUSTER_KNOWN_HOSTS      a file: the hosts' keys
#   REVIEW_TOKEN             masked: a project access token with the scope `api`
# Once the first apply has run, set the resource group's process mode to oldest_first, so that merges apply in order.
variables:
  # Here and not in the settings, because a fork's pipeline gets none of those.
  # They are clusterplan's web address and a tag or branch. The copy in a release has them filled in.
  CLUSTERPLAN_REPOSITORY: ""
  CLUSTERPLAN_REF: main
  GIT_DEPTH: 0
  PROJECT_API: $CI_API_V4_URL/projects/$CI_PROJECT_ID

default:
  # Add helm, kustomize and sops to it, if the cluster file needs them. A release needs no Rust, so debian:13 will do.
  image: rust:1.95
  before_script:
    - apt-get update -q && apt-get install -qy curl git jq openssh-client
    - git clone --quiet --depth 1 --branch "$CLUSTERPLAN_REF" "${CLUSTERPLAN_REPOSITORY:?}" /tmp/clusterplan
    - /tmp/clusterplan/release/install.sh --ref "$CLUSTERPLAN_REF"
    - |
      if [ -n "$CLUSTER_SSH_KEY" ]; then
        install -Dm600 "$CLUSTER_SSH_KEY" ~/.ssh/id_ed25519
        install -Dm600 "$CLUSTER_KNOWN_HOSTS" ~/.ssh/known_hosts
      fi
    - |
      api() { curl -fsSL --header @<(echo "PRIVATE-TOKEN: $REVIEW_TOKEN") "${@:2}" "$PROJECT_API/$1"; }

compare:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event" && $CI_MERGE_REQUEST_SOURCE_PROJECT_ID != $CI_MERGE_REQUEST_PROJECT_ID
  script:
    - clusterplan plan --against "$CI_MERGE_REQUEST_DIFF_BASE_SHA" --render

plan:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event" && $CI_MERGE_REQUEST_SOURCE_PROJECT_ID == $CI_MERGE_REQUEST_PROJECT_ID
  script:
    - consent=$(api "merge_requests/$CI_MERGE_REQUEST_IID" | jq -r '.labels[] | select(. == "allow-downtime") | "--" + .')
    - status=0; clusterplan plan $consent --base "$CI_MERGE_REQUEST_DIFF_BASE_SHA" --format markdown --out saved-plan.json >plan.md || status=$?
    - test -s plan.md
    - api "merge_requests/$CI_MERGE_REQUEST_IID/notes" --data-urlencode body@plan.md >/dev/null
    - exit $status
  artifacts:
    paths: [saved-plan.json]

apply:
  rules:
    - if: $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  resource_group: cluster
  script:
    - number=$(api "repository/commits/$CI_COMMIT_SHA/merge_requests" | jq -e 'map(select(.state == "merged"))[0].iid')
    - api "merge_requests/$number" >request.json
    - job=$(api "pipelines/$(jq -e .head_pipeline.id request.json)/jobs?per_page=100" | jq -e 'map(select(.name == "plan"))[0].id')
    - api "jobs/$job/artifacts/saved-plan.json" >saved-plan.json
    - clusterplan apply saved-plan.json $(jq -r '.labels[] | select(. == "allow-destroy" or . == "allow-downtime") | "--" + .' request.json)

drift:
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  script:
    - clusterplan plan --detailed-exitcode
