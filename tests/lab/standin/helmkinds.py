"""The HelmChart and HelmChartConfig kinds, with the fields of helm-controller 0.16."""

from . import release
from .client import Api, Json

GROUP = "/apis/helm.cattle.io/v1"
_TEXT, _SWITCH = {"type": "string"}, {"type": "boolean"}


def _object(fields: Json) -> Json:
    return {"type": "object", "properties": fields}


def _list(fields: Json) -> Json:
    return {"type": "array", "items": _object(fields)}


def _each(names: str, schema: Json) -> Json:
    return dict.fromkeys(names.split(), schema)


_CONFIG: Json = {
    "valuesContent": _TEXT,
    "valuesSecrets": _list(
        {"name": _TEXT, "keys": {"type": "array", "items": _TEXT}, "ignoreUpdates": _SWITCH}
    ),
    "failurePolicy": _TEXT | {"enum": ["abort", "reinstall"], "default": "reinstall"},
}
_CHART: Json = {
    **_CONFIG,
    **_each("chart chartContent version repo repoCA targetNamespace", _TEXT),
    **_each("helmVersion jobImage timeout", _TEXT),
    **_each("createNamespace bootstrap authPassCredentials", _SWITCH),
    **_each("insecureSkipTLSVerify plainHTTP" + " takeOwnership" * (release.MINOR > 33), _SWITCH),
    **_each("authSecret dockerRegistrySecret repoCAConfigMap", _object({"name": _TEXT})),
    **_each(
        "podSecurityContext securityContext",
        {"type": "object", "x-kubernetes-preserve-unknown-fields": True},
    ),
    "backOffLimit": {"type": "integer", "format": "int32"},
    "set": {"type": "object", "additionalProperties": {"x-kubernetes-int-or-string": True}},
}
_STATUS: Json = {"jobName": _TEXT, "conditions": _list(_each("type status reason message", _TEXT))}


def define(api: Api) -> None:
    kinds = {"HelmChart": {"spec": _CHART, "status": _STATUS}, "HelmChartConfig": {"spec": _CONFIG}}
    for kind, parts in kinds.items():
        plural = f"{kind.lower()}s"
        version = {
            "name": "v1",
            "served": True,
            "storage": True,
            "subresources": {"status": {}} if "status" in parts else {},
            "schema": {"openAPIV3Schema": _object({k: _object(v) for k, v in parts.items()})},
        }
        api.put(
            "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
            {
                "metadata": {"name": f"{plural}.helm.cattle.io"},
                "spec": {
                    "group": "helm.cattle.io",
                    "scope": "Namespaced",
                    "names": {"kind": kind, "plural": plural},
                    "versions": [version],
                },
            },
        )
        api.call("GET", f"{GROUP}/{plural}")
