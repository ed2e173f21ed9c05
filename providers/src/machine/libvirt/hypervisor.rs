//! Asks a hypervisor what it has.

use std::net::IpAddr;
use std::time::Duration;

use clusterplan_engine::types::failure::{ErrorCode, Failure};
use ipnet::Ipv4Net;

use super::settings::{Network, Placement};
use super::xml::{self, Domain, NAMESPACE, Platform, Pool, VirtualNetwork};
use crate::linux::{Report, Script};
use crate::machine::provider::{Listed, Order, ProviderSession};
use crate::machine::vm::{Mark, Settings, Size, algorithm_of};

const TO_LOOK: Duration = Duration::from_secs(120);
/// Long enough to download an image.
const TO_CHANGE: Duration = Duration::from_secs(3600);

fn script(time_limit: Duration) -> Script {
    Script::with_prelude(include_str!("virsh.sh"), time_limit).set("namespace", NAMESPACE)
}

/// It runs once no other script is at work on the VM.
pub fn script_for(name: &str) -> Script {
    script(TO_CHANGE).unattended().set("name", name).then("lock_vm")
}

/// Adds what the script needs to find the order's image, or to fetch it.
pub fn with_image(script: Script, order: &Order<'_>) -> Result<Script, Failure> {
    let settings = Settings::of(order.settings)?;
    let checksum = settings.checksum.unwrap_or_default();
    Ok(script
        .set("pool", Placement::of(order.settings)?.pool)
        .set("image", settings.image.unwrap_or_default())
        .set("base", format!("clusterplan-image-{checksum:.32}"))
        .set("hasher", format!("{}sum", algorithm_of(&checksum)))
        .set("checksum", checksum)
        .set("system_bytes", settings.disk.bytes().to_string()))
}

pub async fn run(at: &ProviderSession, script: Script) -> Result<String, Failure> {
    at.run_as_user("virsh", script).await
}

pub struct Vm {
    pub domain: Domain,
    /// Absent unless it is this cluster's. Its settings have the sizes that libvirt reports.
    pub mark: Option<Mark>,
    pub is_active: bool,
}

async fn vms(at: &ProviderSession, script: Script) -> Result<Vec<Vm>, Failure> {
    let text = run(at, script).await?;
    let report = Report::parse(&text);
    let read = |uuid: &&str| {
        let domain: Domain = xml::read(&report.file(uuid).unwrap_or_default())?;
        let mut mark = Mark::read(domain.mark(), &at.cluster, &domain.name, &domain.uuid)?;
        if let Some(mark) = &mut mark {
            mark.settings.insert("cpus".into(), domain.cpus().into());
            mark.settings.insert("memory".into(), String::from(Size { mebibytes: domain.memory >> 10 }).into());
        }
        Ok(Vm { domain, mark, is_active: report.all("active").contains(uuid) })
    };
    report.all("vm").iter().map(read).collect()
}

/// The VM as the last script left it. One that is not ours is an error.
pub async fn find(at: &ProviderSession, name: &str) -> Result<Option<(Vm, Mark)>, Failure> {
    let Some(vm) = vms(at, script_for(name).then("find_vm")).await?.into_iter().find(|vm| vm.domain.name == name)
    else {
        return Ok(None);
    };
    let mark = vm.mark.clone().ok_or(format!("the VM {name} lacks this cluster's mark, so it is not touched"))?;
    Ok(Some((vm, mark)))
}

/// The interface's first address among the rows of `virsh domifaddr`. A virtual address has a network of its own.
fn address_in(rows: &[&str], mac_address: &str) -> Option<IpAddr> {
    rows.iter().find_map(|row| match row.split_whitespace().collect::<Vec<_>>()[..] {
        [_, mac, "ipv4", address] if mac.eq_ignore_ascii_case(mac_address) => {
            let address = address.parse::<Ipv4Net>().ok().filter(|address| address.prefix_len() < 32)?.addr();
            (!address.is_link_local()).then_some(address.into())
        }
        _ => None,
    })
}

pub async fn list(at: &ProviderSession) -> Result<Vec<Listed>, Failure> {
    let vms = vms(at, script(TO_LOOK).then("list_vms")).await?;
    let marks = vms.iter().filter(|vm| vm.is_active).filter_map(|vm| vm.mark.as_ref());
    let on_dhcp: Vec<_> = marks.filter(|mark| mark.static_address().is_none()).map(|mark| mark.id.as_str()).collect();
    let addresses = match on_dhcp.is_empty() {
        true => String::new(),
        false => run(at, script(TO_LOOK).set("vms", on_dhcp.join(" ")).then("list_addresses")).await?,
    };
    let addresses = Report::parse(&addresses);
    let listed = |vm: &Vm| {
        let Some(mark) = &vm.mark else { return Ok(Listed::foreign(&vm.domain.name)) };
        // One of libvirt's own networks may exist only on the hypervisor.
        let through = match Placement::of(&mark.settings)?.network {
            Network::Virtual(_) => at.host.as_ref().map(|(host, _)| host.clone()),
            Network::Bridge(_) => None,
        };
        Ok(mark.listed(vm.is_active, address_in(addresses.all(&mark.id), &mark.mac_address()), through))
    };
    vms.iter().map(listed).collect()
}

/// The settings that [`platform`] asks about.
pub const PLATFORM_KEYS: [&str; 5] = ["pool", "network", "bridge", "image", "checksum"];

/// Fails if the hypervisor lacks what the order names.
pub async fn platform(at: &ProviderSession, order: &Order<'_>) -> Result<Platform, Failure> {
    let placement = Placement::of(order.settings)?;
    let (network, bridge) = match &placement.network {
        Network::Virtual(name) => (name.as_str(), ""),
        Network::Bridge(name) => ("", name.as_str()),
    };
    let script = with_image(script(TO_LOOK), order)?.set("network", network).set("bridge", bridge);
    let text = run(at, script.then("describe_platform")).await?;
    let report = Report::parse(&text);
    let pool: Pool = xml::read(&report.file("pool").unwrap_or_default())?;
    let holds_files = ["dir", "fs", "netfs"].contains(&pool.kind.as_str());
    let folder = pool.target.and_then(|target| target.path).filter(|_| holds_files).ok_or_else(|| {
        let (name, kind) = (&placement.pool, &pool.kind);
        ErrorCode::Unsupported.because(format!(
            "the storage pool {name:?} is of the type {kind:?}; set `libvirt.pool` to one that holds files"
        ))
    })?;
    let is_arm = match report.one("processor").unwrap_or_default() {
        "x86_64" => false,
        "aarch64" => true,
        other => {
            return Err(ErrorCode::Unsupported.because(format!("the hypervisor is {other:?}, not x86_64 or aarch64")));
        }
    };
    let network = report.file("network").map(|text| xml::read::<VirtualNetwork>(&text)).transpose()?;
    let knows_leases = network.is_some_and(|network| network.serves_dhcp());
    Ok(Platform { has_kvm: report.one("kvm").is_some(), is_arm, folder, knows_leases })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guests_address_is_its_own_interfaces_and_never_a_virtual_one() {
        let rows = [
            " lo         00:00:00:00:00:00    ipv4         127.0.0.1/8",
            " cni0       6a:01:02:03:04:05    ipv4         10.42.0.1/24",
            " eth0       52:0a:0b:0c:0d:0e    ipv4         192.0.2.10/32",
            " eth0       52:0a:0b:0c:0d:0e    ipv6         fe80::1/64",
            " eth0       52:0a:0b:0c:0d:0e    ipv4         169.254.7.7/16",
            " eth0       52:0a:0b:0c:0d:0e    ipv4         192.0.2.57/24",
        ];
        assert_eq!(address_in(&rows, "52:0a:0b:0c:0d:0e"), "192.0.2.57".parse().ok());
        assert_eq!(address_in(&rows[..5], "52:0a:0b:0c:0d:0e"), None);
    }
}
