//! The NoCloud image from which a VM learns, at its first boot, who it is.

use clusterplan_engine::types::destination::Destination;
use clusterplan_engine::types::failure::{ErrorCode, Failure};
use russh::keys::PrivateKey;
use russh::keys::ssh_key::LineEnding;
use russh::keys::ssh_key::private::Ed25519Keypair;
use serde_json::{Value, json};

use super::mark::{Mark, USER};
use super::settings::Settings;
use crate::machine::provider::{Order, ProviderSession};

/// It holds secrets: the host's private key, or the distribution's configuration.
pub struct Seed {
    /// ISO 9660. It stays attached, because the guest looks for it at every boot.
    pub image: Vec<u8>,
    /// For the mark.
    pub host_key: Option<String>,
}

#[derive(Clone, Copy)]
pub struct SeedOptions {
    /// For a hypervisor that learns the address which DHCP gave only from QEMU's guest agent.
    pub installs_guest_agent: bool,
}

impl Seed {
    /// For a VM whose one interface has the mark's MAC address. Each call makes another host key.
    pub(crate) async fn new(
        at: &ProviderSession,
        order: &Order<'_>,
        mark: &Mark,
        options: SeedOptions,
    ) -> Result<Self, Failure> {
        let (user_data, host_key) = match order.boot_data {
            Some(data) => (data.to_owned(), None),
            None => {
                let (private, public) = host_key()?;
                (cloud_config(&Seed::authorized_keys(at, order).await?, &private, &public, options), Some(public))
            }
        };
        // With another instance id, cloud-init would take the machine for a new one.
        let meta_data = json!({ "instance-id": mark.id, "local-hostname": mark.name.replace('.', "-") });
        let files = [
            ("meta-data", meta_data.to_string()),
            ("network-config", network_config(&Settings::of(order.settings)?, mark).to_string()),
            ("user-data", user_data),
        ];
        Ok(Seed { image: super::iso::image("CIDATA", &files), host_key })
    }

    /// The operator's keys and the file's. It fails if the machine takes a login and the operator has none, so a plan can ask first.
    pub(crate) async fn authorized_keys(at: &ProviderSession, order: &Order<'_>) -> Result<Vec<String>, Failure> {
        let Some(credentials) = order.credentials else { return Ok(Vec::new()) };
        let settings = Settings::of(order.settings)?;
        let host = settings.address.map_or(order.name.to_owned(), |address| address.addr().to_string());
        let destination = Destination { host: host.parse()?, user: USER.parse().ok(), port: Some(22) };
        let mut keys = at.ssh.link(&destination, credentials, None).public_keys().await?;
        if keys.is_empty() {
            let cause = "there is no SSH key to log in to the VM with; run `ssh-keygen`, or set `ssh.key`";
            return Err(ErrorCode::InvalidInput.because(cause));
        }
        keys.extend(settings.authorized_keys);
        keys.sort();
        keys.dedup();
        Ok(keys)
    }
}

/// The private half and the public one, as OpenSSH writes them.
fn host_key() -> Result<(String, String), Failure> {
    let mut random = [0; 32];
    getrandom::fill(&mut random).map_err(|error| format!("cannot make a host key: {error}"))?;
    let key = PrivateKey::from(Ed25519Keypair::from_seed(&random));
    let private = key.to_openssh(LineEnding::LF).map_err(Failure::new)?;
    Ok((private.to_string(), key.public_key().to_openssh().map_err(Failure::new)?))
}

/// JSON is YAML too.
fn cloud_config(authorized: &[String], private: &str, public: &str, options: SeedOptions) -> String {
    let mut config = json!({
        "users": [{
            "name": USER,
            "shell": "/bin/bash",
            "sudo": "ALL=(ALL) NOPASSWD:ALL",
            "lock_passwd": true,
            "ssh_authorized_keys": authorized,
        }],
        "ssh_pwauth": false,
        "ssh_keys": { "ed25519_private": private, "ed25519_public": public },
        // Otherwise sudo waits for DNS to resolve the machine's own name.
        "manage_etc_hosts": "localhost",
    });
    if options.installs_guest_agent {
        config["packages"] = json!(["qemu-guest-agent"]);
        config["runcmd"] = json!([["systemctl", "start", "--no-block", "qemu-guest-agent"]]);
    }
    format!("#cloud-config\n{config}\n")
}

/// Version 1, which both cloud-init and Talos read.
fn network_config(settings: &Settings, mark: &Mark) -> Value {
    let subnet = match settings.address {
        Some(address) => json!({
            "type": "static",
            "address": address.addr(),
            "netmask": address.netmask(),
            "gateway": settings.gateway,
        }),
        None => json!({ "type": "dhcp4" }),
    };
    let interface =
        json!({ "type": "physical", "name": "eth0", "mac_address": mark.mac_address(), "subnets": [subnet] });
    let name_servers = (!settings.dns.is_empty()).then(|| json!({ "type": "nameserver", "address": settings.dns }));
    json!({ "version": 1, "config": std::iter::once(interface).chain(name_servers).collect::<Value>() })
}
