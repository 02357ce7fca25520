"""The manifests, against a real API server and Job controller. There is no kubelet, so no pod runs:
the test says how each has ended."""

import json
import shutil
import subprocess

import pytest
from support import BINARIES, ROOT, find_tool, free_port, run, wait_for

TOKEN = "only-for-this-test"


@pytest.fixture
def kubectl(tmp_path):
    etcd, peer, port = free_port(), free_port(), free_port()
    run("openssl", "genrsa", "-out", tmp_path / "key.pem", "2048")
    (tmp_path / "tokens.csv").write_text(f"{TOKEN},admin,1,system:masters")
    command = [find_tool("kubectl"), "--kubeconfig=config", "--cache-dir=cache"]
    for words in (
        f"set-cluster here --server=https://127.0.0.1:{port} --insecure-skip-tls-verify",
        f"set-credentials admin --token={TOKEN}",
        "set-context here --cluster=here --user=admin",
        "use-context here",
    ):
        run(*command, "config", *words.split(), cwd=tmp_path)
    servers = []

    def start(name, flags):
        with (tmp_path / f"{name}.log").open("w") as log:
            servers.append(
                subprocess.Popen([find_tool(name), *flags.split()], cwd=tmp_path, stderr=log)
            )

    def works(*words):
        return subprocess.run([*command, *words], cwd=tmp_path, capture_output=True).returncode == 0

    try:
        client_url, peer_url = f"http://127.0.0.1:{etcd}", f"http://127.0.0.1:{peer}"
        start(
            "etcd",
            f"--listen-client-urls={client_url} --advertise-client-urls={client_url} "
            f"--listen-peer-urls={peer_url}",
        )
        start(
            "kube-apiserver",
            f"--etcd-servers={client_url} --bind-address=127.0.0.1 --secure-port={port} "
            "--advertise-address=127.0.0.1 --endpoint-reconciler-type=none --cert-dir=certificates "
            "--token-auth-file=tokens.csv --service-account-issuer=test "
            "--service-account-key-file=key.pem --service-account-signing-key-file=key.pem",
        )
        wait_for(lambda: works("get", "namespace", "default"))
        start(
            "kube-controller-manager",
            "--kubeconfig=config --controllers=job,serviceaccount "
            "--leader-elect=false --secure-port=0",
        )
        wait_for(lambda: works("get", "serviceaccount", "default"))
        yield lambda *words: run(*command, *words, cwd=tmp_path)
    finally:
        for server in servers:
            server.kill()
            server.wait()


def test_the_manifests_are_valid_and_the_actors_scale_and_end_with_the_run(kubectl, tmp_path):
    deploy = shutil.copytree(ROOT / "deploy", tmp_path / "deploy", ignore=lambda *_: ["secrets"])
    run(deploy / "make-token")
    overlay = deploy / "kustomization.yaml"
    overlay.write_text(overlay.read_text().replace("# - { op:", "- { op:"))
    kubectl("label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted")
    kubectl("apply", "--validate=strict", "--warnings-as-errors", "--kustomize", deploy)

    def get(*words):
        return json.loads(kubectl("get", *words, "--output=json"))

    def pending(job):
        pods = get("pods", f"--selector=job-name={job}")["items"]
        return [pod for pod in pods if pod["status"]["phase"] == "Pending"]

    def end(pod, phase):
        patch = json.dumps({"status": {"phase": phase}})
        kubectl("patch", "pod", pod["metadata"]["name"], "--subresource=status", f"--patch={patch}")

    [learner] = wait_for(lambda: pending("troupe-learner"))
    selector = get("service", "troupe-learner")["spec"]["selector"]
    assert selector.items() <= learner["metadata"]["labels"].items()
    for kind, name in (
        ("secret", "troupe-token"),
        ("configmap", "troupe-task"),
        ("pvc", "troupe-runs"),
    ):
        assert get(kind, name) and name in json.dumps(learner["spec"]["volumes"])
    for pod in (learner, wait_for(lambda: pending("troupe-actors"))[0]):
        program, *flags = pod["spec"]["containers"][0]["command"]
        run(BINARIES / program, *(flag.replace("/data", "/") for flag in flags), "--help")

    for count in (5, 2):
        kubectl("patch", "job", "troupe-actors", f'--patch={{"spec": {{"parallelism": {count}}}}}')
        wait_for(lambda count=count: len(pending("troupe-actors")) == count)
    end(pending("troupe-actors")[0], "Failed")
    end(learner, "Failed")
    wait_for(lambda: len(pending("troupe-actors")) == 2 and pending("troupe-learner"))

    # One actor hears of the end, and the other misses it and gives up.
    told, untold = pending("troupe-actors")
    end(told, "Succeeded")
    end(pending("troupe-learner")[0], "Succeeded")
    end(untold, "Failed")
    kubectl(
        "wait",
        "--for=condition=Complete",
        "--timeout=60s",
        "job/troupe-learner",
        "job/troupe-actors",
    )
    assert not pending("troupe-actors")
