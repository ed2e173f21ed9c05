//! Has a Proxmox node download a disk image, once.

use clusterplan_engine::types::failure::Failure;
use http::Method;

use super::api::params;
use super::inventory::volumes;
use super::settings::Settings;
use super::tasks::Tasks;
use crate::machine::provider::Order;
use crate::machine::vm;

/// Returns the image's volume. Proxmox gives a file its name only once its checksum has matched.
pub async fn fetch(tasks: Tasks<'_>, node: &str, order: &Order<'_>) -> Result<String, Failure> {
    let (common, storage) = (vm::Settings::of(order.settings)?, Settings::of(order.settings)?.file_storage);
    let (url, checksum) = common.image.zip(common.checksum).ok_or("the VM has no image")?;
    // Proxmox tells the format by the ending. Ubuntu's `.img` files are qcow2.
    let format = ["raw", "vmdk"].into_iter().find(|format| url.to_lowercase().ends_with(&format!(".{format}")));
    let file = format!("clusterplan-{checksum:.32}.{}", format.unwrap_or("qcow2"));
    let volume = format!("{storage}:import/{file}");

    tasks.settle(&[node.to_owned()], |task| task.kind == "download" && task.id == file).await?;
    if !volumes(tasks.api, node, &storage, "import").await?.contains(&volume) {
        let download = params([
            ("content", "import"),
            ("filename", &file),
            ("url", &url),
            ("checksum", &checksum),
            ("checksum-algorithm", vm::algorithm_of(&checksum)),
        ]);
        let done = tasks.run(Method::POST, &format!("nodes/{node}/storage/{storage}/download-url"), &download).await;
        done.map_err(|error| Failure::from(error).context(format!("{node} cannot download {url}")))?;
    }
    Ok(volume)
}
