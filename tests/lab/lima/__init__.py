"""A stand-in for limactl, whose VMs are lab hosts."""
