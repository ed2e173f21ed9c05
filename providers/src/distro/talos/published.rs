//! The talosconfig and the kubeconfig, as Secrets in the management cluster.

use clusterplan_engine::observed::Observed;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::options::Goal;
use jiff::Timestamp;
use kube::api::ObjectMeta;

use super::cluster::TalosDriver;
use crate::kubernetes::management::{CLUSTER_LABEL, Management};

/// The month and the addresses that a Secret was written for. Its certificate lasts a year.
const ISSUED: &str = "clusterplan/issued";

#[derive(Clone, Copy)]
enum Credential {
    Talosconfig,
    Kubeconfig,
}

impl Credential {
    const ALL: [Self; 2] = [Credential::Talosconfig, Credential::Kubeconfig];

    /// The Secret's name and key are those of Cluster API, where other tools look for them.
    fn place(self, management: &Management) -> (String, &'static str) {
        match self {
            Credential::Talosconfig => (format!("{}-talosconfig", management.cluster), "talosconfig"),
            Credential::Kubeconfig => (format!("{}-kubeconfig", management.cluster), "value"),
        }
    }
}

enum Found {
    Absent,
    Foreign,
    Ours { issued: String },
}

async fn find(management: &Management, name: &str) -> Result<Found, Failure> {
    let Some(metadata) = management.secret_metadata(name).await? else { return Ok(Found::Absent) };
    let cluster = metadata.labels.unwrap_or_default().remove(CLUSTER_LABEL);
    Ok(match metadata.annotations.unwrap_or_default().remove(ISSUED) {
        Some(issued) if cluster.as_deref() == Some(management.cluster.as_str()) => Found::Ours { issued },
        _ => Found::Foreign,
    })
}

fn taken(name: &str) -> String {
    format!("the Secret {name} is someone else's, and is not overwritten; delete it, or `management.keep_credentials`")
}

impl TalosDriver {
    /// The management cluster, and whether it is to hold the Secrets. Absent if this goal leaves them as they are.
    fn keeps_credentials(&self, goal: Goal) -> Option<(&Management, bool)> {
        let is_asked = self.context.config.cluster.management.as_ref()?.keep_credentials;
        let keeps = match goal {
            Goal::Converge => is_asked,
            Goal::Destroy => false,
            Goal::Restore | Goal::Release => return None,
        };
        Some((self.management.as_deref()?, keeps))
    }

    pub(super) async fn credentials_due(&self, goal: Goal) -> Vec<String> {
        let Some((management, keeps)) = self.keeps_credentials(goal) else { return Vec::new() };
        let mut due = Vec::new();
        for credential in Credential::ALL {
            let ((name, _), namespace) = (credential.place(management), &management.namespace);
            due.extend(match (find(management, &name).await, keeps) {
                (Ok(Found::Absent), true) => {
                    Some(format!("applying puts an administrator's credentials in the Secret {namespace}/{name}"))
                }
                (Ok(Found::Foreign), true) => Some(taken(&name)),
                (Ok(Found::Ours { .. }), false) => Some(format!("applying deletes the Secret {namespace}/{name}")),
                (Err(failure), true) => Some(failure.cause),
                (Ok(Found::Ours { .. }), true) | (Ok(Found::Absent | Found::Foreign) | Err(_), false) => None,
            });
        }
        due
    }

    pub(super) async fn update_management(&self, goal: Goal, observed: &Observed) -> Result<(), Failure> {
        let Some((management, keeps)) = self.keeps_credentials(goal) else { return Ok(()) };
        // The bundle has no owner: it must outlive every host.
        if self.talos.secrets.is_none() {
            management.label_secret(management.metadata(&self.secret_name(), None)).await?;
        }
        for credential in Credential::ALL {
            let (name, key) = credential.place(management);
            match (find(management, &name).await, keeps) {
                (Ok(Found::Ours { .. }), false) => management.delete_secret(&name).await?,
                // A login that may not read these Secrets never wrote them.
                (_, false) => {}
                (Ok(Found::Foreign), true) => return Err(Failure::new(taken(&name))),
                (found, true) => {
                    let (text, addresses) = self.issue(credential, observed).await?;
                    let stamp = format!("{} for {addresses}", Timestamp::now().strftime("%Y-%m"));
                    if !matches!(found?, Found::Ours { issued } if issued == stamp) {
                        let annotations = Some([(ISSUED.to_owned(), stamp)].into());
                        let metadata = ObjectMeta { annotations, ..management.metadata(&name, None) };
                        management.write_secret(metadata, key, &text).await?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Returns the credential's text, and the addresses in it.
    async fn issue(&self, credential: Credential, observed: &Observed) -> Result<(String, String), Failure> {
        let cluster = &self.context.config.cluster;
        match credential {
            Credential::Talosconfig => {
                let text = self.make_talosconfig(observed).await?;
                let config: serde_json::Value = serde_saphyr::from_str(&text).unwrap_or_default();
                Ok((text, config["contexts"][cluster.name.as_str()]["endpoints"].to_string()))
            }
            Credential::Kubeconfig => {
                let identity = self.admin.get().cloned().ok_or("no server gave a kubeconfig")?;
                let kubeconfig = self.kubeconfig(identity);
                Ok((kubeconfig.merged_into("")?, kubeconfig.url))
            }
        }
    }
}
