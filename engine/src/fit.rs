//! Fills in what the file leaves to the machines: pools' members, names and addresses.

use std::borrow::Cow;

use crate::desired::{Desired, Naming, Node};
use crate::names::KubeName;
use crate::observed::Observed;

impl Desired {
    pub fn fitted_to(&self, observed: &Observed) -> Cow<'_, Desired> {
        let mut fitted = self.with_pools_filled(observed);
        let open = fitted.nodes.values().filter(|node| node.naming != Naming::AsWritten || node.addressing.is_some());
        let nodes: Vec<Node> = open.map(|node| self.fit(node.clone(), observed)).collect();
        for node in nodes {
            fitted.to_mut().nodes.insert(node.identity.name.clone(), node);
        }
        fitted
    }

    fn fit(&self, mut node: Node, observed: &Observed) -> Node {
        let machine = observed.machine(&node.host).ok();
        if node.naming != Naming::AsWritten {
            // A node keeps its name, whatever its host is called later.
            let installed = machine.and_then(|it| it.installation_of(&self.cluster.name)).map(|it| &it.identity);
            let recorded = observed.cluster.known().and_then(|view| view.records.get(&node.identity.name));
            let known = installed.or(recorded.map(|it| &it.identity)).map(|it| it.kube_name.clone());
            let hostname = machine.and_then(|it| it.hostname.as_deref());
            let hostname = hostname
                .and_then(|full| if node.naming == Naming::Hostname { full.split('.').next() } else { Some(full) });
            node.identity.kube_name =
                known.or_else(|| KubeName::normalised(hostname?).ok()).unwrap_or(node.identity.kube_name);
        }
        let chosen = machine.and_then(|it| it.attachment.as_ref()?.known()).filter(|_| node.addressing.is_some());
        node.attachment = chosen.cloned().or(node.attachment);
        self.render(node)
    }

    pub(crate) fn render(&self, mut node: Node) -> Node {
        match self.distribution.set_up(&self.cluster, &node, &self.server_settings) {
            Ok(setup) => node.setup = setup,
            Err(error) => node.render_error = Some(format!("{}; {}", error.message, error.hint)),
        }
        node
    }
}
