"""An access file for servers on loopback, with a user of each role."""

import json

USERS = {
    "ops": {"role": "operator"},
    "eyes": {"role": "read-only"},
    "vision": {"role": "submitter", "tenant": "vision", "max_priority": 9},
    "speech": {"role": "submitter", "tenant": "speech", "max_priority": 9},
}


def token(name):
    return f"{name}-secret-0123456789"


def access_file(folder, users=USERS):
    for name in users:
        (folder / f"{name}.token").write_text(token(name))
    entries = [{"name": name, "token_file": f"{name}.token", **fields} for name, fields in users.items()]
    (folder / "access.json").write_text(json.dumps({"users": entries}))
    return folder / "access.json"
