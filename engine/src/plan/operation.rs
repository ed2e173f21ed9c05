//! The steps of a plan. Each is safe to run twice.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::observed::{Installation, MemberId, Observed, Record, RestoreIntent};
use crate::types::failure::Failure;
use crate::types::firewall::{Port, Rule};
use crate::types::keyring::{KeyStep, SecretsKey};
use crate::types::machine::{Instance, MachineSettings};
use crate::types::names::{ClusterName, HostKey, Identity, MachineId, NodeName, OperationId, Role, StackName};
use crate::types::options::PlanOptions;
use crate::types::requirement::HostRequirement;
use crate::types::stacks::ObjectId;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Operation {
    pub id: OperationId,
    pub action: Action,
    pub node: Option<Identity>,
    /// The machine that it changes, if any.
    pub target: Option<Target>,
    /// Its node is already down, so it spends no budget and its failure halts nothing else.
    pub repair: bool,
    /// What it waits for, as positions in the plan.
    pub after: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Target {
    pub host: HostKey,
    /// Checked on the machine before anything changes there.
    pub machine: MachineId,
}

/// The token and the server to join through are not here: they are looked up when it runs.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Action {
    CreateMachine {
        settings: MachineSettings,
    },
    StartMachine {
        settings: MachineSettings,
    },
    /// Stops the machine, changes it and starts it.
    UpdateMachine {
        settings: MachineSettings,
    },
    DeleteMachine {
        instance: Instance,
    },
    /// On a machine that is yet to be made, also whatever else it turns out to lack.
    InstallDeps {
        packages: Vec<HostRequirement>,
        may_reboot: bool,
    },
    ConfigureHost {
        meet: Vec<HostRequirement>,
        undo: Vec<HostRequirement>,
    },
    /// Runs the script of `--run`.
    RunScript,
    Reboot {
        only_if_needed: bool,
    },
    /// The newcomer's addresses are looked up when it runs.
    OpenFirewall {
        rules: Vec<Rule>,
        newcomer: Option<(HostKey, Vec<Port>)>,
    },
    /// One of the machines that it is `sparing` may have been given a former peer's address.
    CloseFirewall {
        rules: Vec<Rule>,
        sparing: Vec<HostKey>,
    },
    StageBinary,
    InitServer {
        record: Box<Record>,
    },
    JoinServer {
        record: Box<Record>,
    },
    JoinAgent {
        record: Box<Record>,
    },
    /// Starts and enables the service, as it is configured. A running one is left running.
    Start,
    /// Writes the node's files, switches to the staged release and restarts. If the node does not come back, its former files do.
    Restart {
        new_certificates: bool,
        onto_etcd: bool,
        /// Whether the change takes the whole machine down.
        reboots: bool,
    },
    /// Puts the node's release to use in its API server, controller manager and scheduler, and not yet in its kubelet.
    UpgradeControlPlane,
    /// Runs `rollout.check` until it passes.
    Check,
    /// Is taken on any healthy server.
    Snapshot,
    AwaitComponents {
        names: Vec<String>,
    },
    /// Gives the cluster the file's token, unless it has it, and then this server.
    RotateToken,
    /// Restarts the API server alone, with its keys for Secrets one step nearer to `key`.
    ChangeKeys {
        step: KeyStep,
        key: SecretsKey,
    },
    /// Has each Secret stored again that etcd does not hold under `key`.
    RewriteSecrets {
        key: SecretsKey,
    },
    /// Marks a node that another tool installed as ours.
    Adopt {
        record: Box<Record>,
    },
    Release,
    /// Deletes all that we keep in the cluster.
    DeleteRecords,
    /// Puts the snapshot to restore and its token on the server, and checks it.
    StageSnapshot,
    /// Notes the restore on the server, and keeps its service from starting by itself.
    MarkRestore {
        intent: RestoreIntent,
    },
    Stop,
    /// Makes the server the only member of the restored cluster.
    ResetServer {
        record: Box<Record>,
    },
    /// Joins the restored cluster. A server's old data is put aside.
    Rejoin {
        record: Box<Record>,
    },
    EndRestore,
    /// Gives the node's marker its name, and then its record, in place of the `former` names.
    Rename {
        former: Vec<NodeName>,
    },
    /// Brings the node's record, labels and taints up to date.
    UpdateNode {
        record: Box<Record>,
    },
    /// Notes the node's `protect` on its machine alone, because the cluster cannot take its record.
    MarkProtection {
        protect: bool,
    },
    Drain {
        leaving: bool,
    },
    Uncordon,
    /// Hands over leadership, removes the member and stops its server.
    RemoveMember {
        member: MemberId,
    },
    /// Stops the node, if there is a target, and deletes it from Kubernetes.
    DeleteNode {
        abandons: bool,
    },
    /// A host that `rejoins` keeps its firewall rules and settings.
    Uninstall {
        rejoins: bool,
    },
    DeleteRecord,
    /// Writes and removes the files that take no restart. Unless it is a repair, it sees the node stay healthy.
    WriteFiles,
    /// Has the node's proxy to the API list etcd's present members.
    UpdateProxy,
    Stack {
        name: StackName,
        step: StackStep,
    },
    /// Does nothing. It joins many edges, so that their number stays linear.
    Barrier,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum StackStep {
    /// Applies its namespaces and CustomResourceDefinitions. With each object, whether it is new.
    Define(BTreeMap<ObjectId, bool>),
    /// Deletes the objects that still have these uids, for the next step to make again.
    Replace(BTreeMap<ObjectId, String>),
    /// Applies its other objects.
    Apply(BTreeMap<ObjectId, bool>),
    Await,
    /// Deletes the objects that still have these uids, and takes the `forgotten` off its record too.
    Prune {
        doomed: BTreeMap<ObjectId, String>,
        forgotten: Vec<ObjectId>,
        ends: bool,
        destroys: bool,
    },
}

/// More kinds may be added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    CreateMachine,
    StartMachine,
    UpdateMachine,
    DeleteMachine,
    InstallDeps,
    ConfigureHost,
    Reboot,
    OpenFirewall,
    CloseFirewall,
    StageBinary,
    InitServer,
    JoinServer,
    JoinAgent,
    Start,
    Restart,
    UpdateNode,
    Drain,
    Uncordon,
    RemoveMember,
    DeleteNode,
    Uninstall,
    DeleteRecord,
    RunScript,
    Check,
    Snapshot,
    AwaitComponents,
    RotateToken,
    Adopt,
    Release,
    DeleteRecords,
    StageSnapshot,
    MarkRestore,
    Stop,
    ResetServer,
    Rejoin,
    EndRestore,
    WriteFiles,
    UpdateProxy,
    DefineStack,
    ReplaceObjects,
    ApplyStack,
    AwaitStack,
    PruneStack,
    Rename,
    AddKey,
    UseKey,
    RewriteSecrets,
    RetireKeys,
    UpgradeControlPlane,
    Barrier,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What an operation takes away, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Disruption {
    None,
    Restart,
    Drain,
    Destroy,
}

impl Action {
    pub fn kind(&self) -> Kind {
        match self {
            Action::CreateMachine { .. } => Kind::CreateMachine,
            Action::StartMachine { .. } => Kind::StartMachine,
            Action::UpdateMachine { .. } => Kind::UpdateMachine,
            Action::DeleteMachine { .. } => Kind::DeleteMachine,
            Action::InstallDeps { .. } => Kind::InstallDeps,
            Action::ConfigureHost { .. } => Kind::ConfigureHost,
            Action::Reboot { .. } => Kind::Reboot,
            Action::OpenFirewall { .. } => Kind::OpenFirewall,
            Action::CloseFirewall { .. } => Kind::CloseFirewall,
            Action::StageBinary => Kind::StageBinary,
            Action::InitServer { .. } => Kind::InitServer,
            Action::JoinServer { .. } => Kind::JoinServer,
            Action::JoinAgent { .. } => Kind::JoinAgent,
            Action::Start => Kind::Start,
            Action::Restart { .. } => Kind::Restart,
            Action::UpgradeControlPlane => Kind::UpgradeControlPlane,
            Action::Rename { .. } => Kind::Rename,
            Action::UpdateNode { .. } | Action::MarkProtection { .. } => Kind::UpdateNode,
            Action::Drain { .. } => Kind::Drain,
            Action::Uncordon => Kind::Uncordon,
            Action::RemoveMember { .. } => Kind::RemoveMember,
            Action::DeleteNode { .. } => Kind::DeleteNode,
            Action::Uninstall { .. } => Kind::Uninstall,
            Action::DeleteRecord => Kind::DeleteRecord,
            Action::RunScript => Kind::RunScript,
            Action::Check => Kind::Check,
            Action::Snapshot => Kind::Snapshot,
            Action::AwaitComponents { .. } => Kind::AwaitComponents,
            Action::RotateToken => Kind::RotateToken,
            Action::ChangeKeys { step: KeyStep::Add, .. } => Kind::AddKey,
            Action::ChangeKeys { step: KeyStep::Use, .. } => Kind::UseKey,
            Action::ChangeKeys { step: KeyStep::RetireOthers, .. } => Kind::RetireKeys,
            Action::RewriteSecrets { .. } => Kind::RewriteSecrets,
            Action::Adopt { .. } => Kind::Adopt,
            Action::Release => Kind::Release,
            Action::DeleteRecords => Kind::DeleteRecords,
            Action::StageSnapshot => Kind::StageSnapshot,
            Action::MarkRestore { .. } => Kind::MarkRestore,
            Action::Stop => Kind::Stop,
            Action::ResetServer { .. } => Kind::ResetServer,
            Action::Rejoin { .. } => Kind::Rejoin,
            Action::EndRestore => Kind::EndRestore,
            Action::WriteFiles => Kind::WriteFiles,
            Action::UpdateProxy => Kind::UpdateProxy,
            Action::Stack { step: StackStep::Define(_), .. } => Kind::DefineStack,
            Action::Stack { step: StackStep::Replace(_), .. } => Kind::ReplaceObjects,
            Action::Stack { step: StackStep::Apply(_), .. } => Kind::ApplyStack,
            Action::Stack { step: StackStep::Await, .. } => Kind::AwaitStack,
            Action::Stack { step: StackStep::Prune { .. }, .. } => Kind::PruneStack,
            Action::Barrier => Kind::Barrier,
        }
    }
}

impl Operation {
    pub fn kind(&self) -> Kind {
        self.action.kind()
    }

    /// What the cluster called `name` has on the machine that this changes.
    pub fn installation<'a>(&self, observed: &'a Observed, name: &ClusterName) -> Option<&'a Installation> {
        let target = self.target.as_ref().filter(|target| !target.machine.is_unmade())?;
        observed.installation_at(&target.host, name)
    }

    /// The node of an operation that cannot do without one.
    pub fn subject(&self) -> Result<&Identity, Failure> {
        self.node.as_ref().ok_or_else(|| Failure::new("the operation names no node"))
    }

    pub fn is_on_server(&self) -> bool {
        self.node.as_ref().is_some_and(|node| node.role == Role::Server)
    }

    /// The node that, after this, needs nothing more of what `options` ask.
    pub fn serves(&self, options: &PlanOptions) -> Option<&NodeName> {
        let kind = self.kind();
        let is_last = matches!(kind, Kind::Reboot | Kind::UpdateMachine | Kind::JoinServer | Kind::JoinAgent)
            || (kind == Kind::Restart && options.reboot.is_none());
        self.node.as_ref().filter(|_| is_last).map(|node| &node.name)
    }

    pub fn disruption(&self) -> Disruption {
        match self.action {
            Action::Restart { .. }
            | Action::UpdateMachine { .. }
            | Action::Reboot { .. }
            | Action::RunScript
            | Action::ChangeKeys { .. }
            | Action::UpgradeControlPlane
            | Action::Stop
            | Action::Rejoin { .. } => Disruption::Restart,
            Action::ResetServer { .. } => Disruption::Destroy,
            Action::Stack { step: StackStep::Prune { destroys: true, .. } | StackStep::Replace(_), .. } => {
                Disruption::Destroy
            }
            Action::Drain { .. } => Disruption::Drain,
            Action::Uninstall { .. } | Action::DeleteMachine { .. } | Action::DeleteNode { abandons: true } => {
                Disruption::Destroy
            }
            // With a target these stop a node for good; without one they only tidy up.
            Action::RemoveMember { .. } | Action::DeleteNode { .. } if self.target.is_some() => Disruption::Drain,
            Action::CreateMachine { .. }
            | Action::StartMachine { .. }
            | Action::InstallDeps { .. }
            | Action::ConfigureHost { .. }
            | Action::OpenFirewall { .. }
            | Action::CloseFirewall { .. }
            | Action::StageBinary
            | Action::InitServer { .. }
            | Action::JoinServer { .. }
            | Action::JoinAgent { .. }
            | Action::Start
            | Action::Check
            | Action::Snapshot
            | Action::AwaitComponents { .. }
            | Action::RotateToken
            | Action::RewriteSecrets { .. }
            | Action::Adopt { .. }
            | Action::Release
            | Action::DeleteRecords
            | Action::StageSnapshot
            | Action::MarkRestore { .. }
            | Action::EndRestore
            | Action::Rename { .. }
            | Action::UpdateNode { .. }
            | Action::MarkProtection { .. }
            | Action::Uncordon
            | Action::RemoveMember { .. }
            | Action::DeleteNode { .. }
            | Action::DeleteRecord
            | Action::WriteFiles
            | Action::UpdateProxy
            | Action::Stack { .. }
            | Action::Barrier => Disruption::None,
        }
    }
}
