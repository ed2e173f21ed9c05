"""The sentences that differ from the release on purpose. A new release empties this list."""

import re

DELETION_WARNING = r"(?:Secret|StatefulSet)[^\"\n]* will be deleted from [^\"\n]*"

# Each pattern and what it becomes, in the output of both binaries.
REWRITES = [
    # A cluster that does not answer has more remedies.
    (
        r"(the cluster does not answer: [^;\"\n]*); (?:bring back|put|if a server|if most)[^\"\n]*",
        r"\1",
    ),
    (
        r"put one of its servers back, at its former \S+ or,",
        "keep one of its servers in the file or,",
    ),
    # A plan warns of Secrets and StatefulSets that go: in JSON, and then in text and Markdown.
    (rf"\[\s*\"{DELETION_WARNING}\"\s*\]", "[]"),
    (rf"\"{DELETION_WARNING}\",\s*|,\s*\"{DELETION_WARNING}\"", ""),
    (rf"(?m)^.*Warnings.*\n+ *[*-] {DELETION_WARNING}\n\n", ""),
    (rf"(?m)^ *[*-] {DELETION_WARNING}\n", ""),
]


def without_changes(text: str) -> str:
    for pattern, replacement in REWRITES:
        text = re.sub(pattern, replacement, text)
    return text
