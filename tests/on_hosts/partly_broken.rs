//! Clusters in which a workload, a webhook or an API is out of order.

use serde_json::json;

use crate::lab::{Lab, address, eventually};
use crate::support::node;

#[test]
fn a_drain_evicts_once_what_comes_back_and_two_budgets_are_foreseen() {
    let lab = Lab::up(2);
    let project = lab.project(&(node("cp-1", &address(1), "") + &node("w-1", &address(2), "labels.tier = \"web\"")));
    project.edit("[artifacts]", "[rollout]\ndrain = \"always\"\ndrain_timeout = \"40s\"\n[artifacts]");
    project.apply();
    let kubectl = lab.kubectl(&project);
    kubectl.deploy(1, 0);
    kubectl.ok(r#"patch deploy web -p {"spec":{"template":{"spec":{"tolerations":[{"operator":"Exists"}]}}}}"#);
    let pods = || kubectl.ok("get pods -l app=web -o name");
    let first = pods();
    eventually("the pod is replaced", || pods().lines().count() == 1 && kubectl.ready_pods() == Some(1));

    project.edit("[nodes]", "agent.k3s.debug = true\n[nodes]");
    kubectl.ok("create pdb second --selector app=web --max-unavailable 1");
    let warnings = project.plan().0["warnings"].to_string();
    assert!(warnings.contains("default/second") && warnings.contains("default/web-budget"), "{warnings}");
    kubectl.ok("delete pdb second");
    assert!(!project.plan().0["warnings"].to_string().contains("default/web-budget"));

    let before = pods();
    project.apply();
    assert!(![first, before].contains(&pods()));
    let created = kubectl.ok("get events --field-selector reason=SuccessfulCreate -o name");
    assert_eq!(created.lines().count(), 3, "{created}");
}
