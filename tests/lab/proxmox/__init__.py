"""A strict mock of Proxmox VE 9's API. docs/proxmox.md describes it."""
