//! Why the API server does not take an object.

use clusterplan_engine::observed::Forecast;
use clusterplan_engine::types::secret::looks_sensitive;
use clusterplan_engine::types::stacks::ObjectId;
use clusterplan_engine::types::words;
use kube::core::Status;

/// How the API server begins the name of a webhook that it cannot call.
const UNANSWERED: &str = "failed calling webhook \"";

/// Whether a webhook stands in the way that does not answer, and may yet start or be changed.
pub fn awaits_webhook(message: &str) -> bool {
    message.contains(UNANSWERED)
}

/// The webhook or policy that the refusal comes from, as words that follow "is refused".
fn refuser(message: &str) -> Option<String> {
    let after = |start: &str| Some(message.split_once(start)?.1.split_once(['"', '\''])?.0);
    let denying = after("admission webhook \"").map(|name| format!(" by the webhook {name}"));
    denying
        .or_else(|| after(UNANSWERED).map(|name| format!(", because the webhook {name} does not answer")))
        .or_else(|| after("ValidatingAdmissionPolicy '").map(|name| format!(" by the policy {name}")))
}

/// The field that cannot change, if nothing else is wrong with the object.
pub fn immutable_field(status: &Status) -> Option<&str> {
    let is_fixed = |message: &str| {
        ["immutable", "may not change", "are forbidden", "may not be changed"].iter().any(|sign| message.contains(sign))
    };
    let causes = &status.details.as_ref().filter(|_| refuser(&status.message).is_none())?.causes;
    let fixed = causes.iter().find(|cause| is_fixed(&cause.message))?;
    causes.iter().all(|cause| is_fixed(&cause.message) || cause.field == fixed.field).then_some(&fixed.field)
}

/// Completes a sentence about the object. The API server quotes what it refuses, so only its reasons are kept.
pub fn explain(status: &Status, id: &ObjectId) -> String {
    let causes: Vec<_> = status.details.iter().flat_map(|details| &details.causes).collect();
    let refuser = refuser(&status.message).unwrap_or_default();
    if let Some(field) = immutable_field(status) {
        return format!("cannot change `{field}` once it exists; put that back, or give it a new name");
    }
    let reasons = causes.iter().map(|cause| {
        let reason = cause.message.rsplit(": ").next().unwrap_or_default();
        if cause.field.is_empty() { reason.to_owned() } else { format!("`{}`: {reason}", cause.field) }
    });
    let reasons = match status.message.split_once("denied the request: ") {
        _ if !causes.is_empty() => words::list(reasons, 3),
        Some((_, reason)) => reason.to_owned(),
        None => status.message.clone(),
    };
    // A webhook or a policy words its own refusal, and may quote any value.
    let may_quote = causes.is_empty() || (!refuser.is_empty() && !awaits_webhook(&status.message));
    match may_quote && (id.is("", "Secret") || looks_sensitive(&reasons.replace("hook", ""))) {
        true => format!("is refused{refuser}; `kubectl apply --dry-run=server` tells why"),
        false => format!("is refused{refuser}: {}", reasons.chars().take(400).collect::<String>()),
    }
}

/// What a dry run's failure says of the real apply.
pub fn forecast(error: kube::Error, id: &ObjectId) -> Forecast {
    match error {
        kube::Error::Api(status)
            if matches!(status.code, 400 | 413 | 422) || status.message.contains("typed patch") =>
        {
            Forecast::Rejected(explain(&status, id))
        }
        // Admission can turn on what this very plan is to create, such as a ServiceAccount.
        kube::Error::Api(status) => Forecast::Unverified(format!("it {}", explain(&status, id))),
        other => Forecast::Unverified(crate::util::explain(&other)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_webhook_that_denies_is_named_and_never_quoted_on_a_secret() {
        let message = "admission webhook \"guard.example.com\" denied the request: MARKER is immutable";
        for causes in [json!([]), json!([{ "field": "data.a", "message": "MARKER is immutable" }])] {
            let status =
                json!({ "status": "Failure", "code": 400, "message": message, "details": { "causes": causes } });
            let status: Status = serde_json::from_value(status).unwrap();
            for (id, is_quoted) in [("Secret shop/login", false), ("ConfigMap shop/settings", true)] {
                let said = explain(&status, &id.to_owned().try_into().unwrap());
                assert_eq!((said.contains("guard.example.com"), said.contains("MARKER")), (true, is_quoted), "{said}");
            }
        }
    }
}
