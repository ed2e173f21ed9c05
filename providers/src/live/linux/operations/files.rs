//! Writing the files that take no restart.

use clusterplan_engine::observed::PodState;
use clusterplan_engine::types::failure::Failure;
use k8s_openapi::api::core::v1::Pod;

use crate::kubernetes::pods::{MirrorPod, state_of};
use crate::linux::files::static_pod_file;
use crate::live::linux::{LinuxDistribution, NodeSession};

impl<D: LinuxDistribution> NodeSession<'_, D> {
    pub async fn write_files(&self) -> Result<(), Failure> {
        self.run(
            D::script_with_files(self)?
                .then("guard; write_extras live; activate_files; activate_vip; note_extras live"),
        )
        .await
        .map(drop)
    }

    /// The files count as applied only once the node is healthy with them. Otherwise the former ones are put back.
    pub async fn write_files_and_verify(&self) -> Result<(), Failure> {
        let pods = self.static_pods_at_stake().await?;
        self.run(D::script_with_files(self)?.then("guard; write_extras live; activate_files; activate_vip")).await?;
        let verify = async {
            for (name, mirror, former) in &pods {
                self.driver.context.kubernetes_no_retry.until_replaced(name, mirror, former, self.step).await?;
            }
            self.until_healthy(None).await
        };
        match verify.await {
            Ok(()) => self.run(D::script_with_files(self)?.then("guard; note_extras live")).await.map(drop),
            Err(failure) if self.step.interrupt.is_cancelled() => Err(failure),
            Err(failure) => {
                let outcome = match self
                    .run(self.script().then("guard; each_copy live put_back_extra; activate_files; activate_vip"))
                    .await
                {
                    Ok(_) => "its former files are back".into(),
                    Err(second) => format!("putting back its former files failed too: {second}"),
                };
                Err(failure.advise(outcome))
            }
        }
    }

    /// The static pods that change and were working, each with its mirror and how that is now.
    async fn static_pods_at_stake(&self) -> Result<Vec<(&String, MirrorPod, Pod)>, Failure> {
        let node = self.declared()?;
        if node.tuning.static_pods.is_empty() {
            return Ok(Vec::new());
        }
        let machine = self.inspect().await?.machine;
        let installed =
            machine.installation_of(&self.step.desired.cluster.name).ok_or("the node is gone; plan again")?;
        let mut pods = Vec::new();
        for (name, manifest) in &node.tuning.static_pods {
            let file = node.rendered.files.iter().find(|(path, _)| path.ends_with(&static_pod_file("", name)));
            let Some((file, wanted)) =
                file.filter(|(file, wanted)| installed.files.get(*file).is_some_and(|old| old != *wanted))
            else {
                continue;
            };
            let mirror = MirrorPod::of(name, manifest, &self.node.kube_name);
            let Some(pod) = self.driver.context.kubernetes.mirror_pod(&mirror).await? else { continue };
            // A restart, or a run that was cut short, may have written it already.
            if state_of(&pod) == PodState::Ready || installed.files_on_disk.get(file) == Some(wanted) {
                pods.push((name, mirror, pod));
            }
        }
        Ok(pods)
    }
}
