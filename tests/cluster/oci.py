"""Images as Docker's tools write them, so that tests of running an image do not rest on the gateway's own builds."""

import hashlib
import io
import json
import tarfile

from tests.cluster.harness import as_root

# Most real images have labels. These look like settings, too.
LABELS = {"maintainer": "Lab <lab@example.org>", "User": "label", "WorkingDir": "/label", "notes": '}, "Cmd": ["no"]'}


def write_image(user, files=None, *, name="app", architecture=None, **config):
    """busybox with one more layer and another configuration. Returns its name for `image`."""
    folder = user.root / name
    as_root("skopeo", "copy", "docker://registry.test:5000/busybox", f"oci:{folder}:latest")

    def load(descriptor):
        return json.loads((folder / "blobs" / descriptor["digest"].replace(":", "/")).read_bytes())

    def store(content):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        digest = hashlib.sha256(content).hexdigest()
        (folder / "blobs/sha256" / digest).write_bytes(content)
        return {"digest": f"sha256:{digest}", "size": len(content)}

    index = json.loads((folder / "index.json").read_text())
    manifest = load(index["manifests"][0])
    settings = load(manifest["config"])
    layer = store(tar_of(files or {}))
    manifest["layers"].append({"mediaType": "application/vnd.oci.image.layer.v1.tar", **layer})
    settings["rootfs"]["diff_ids"].append(layer["digest"])
    settings["config"] |= {"Labels": LABELS} | config | {"Env": settings["config"]["Env"] + config.get("Env", [])}
    settings["architecture"] = architecture or settings["architecture"]
    manifest["config"] |= store(settings)
    index["manifests"][0] |= store(manifest)
    (folder / "index.json").write_text(json.dumps(index))
    return f"oci:{folder}"


def tar_of(files, mode="w"):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode=mode) as archive:
        for path, text in files.items():
            entry = tarfile.TarInfo(path.lstrip("/"))
            entry.size, entry.mode = len(text.encode()), 0o755
            archive.addfile(entry, io.BytesIO(text.encode()))
    return stream.getvalue()
