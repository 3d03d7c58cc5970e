"""The broker of deploy/kubernetes-keda.yaml answers the request that its KEDA trigger makes."""

from pathlib import Path

import yaml

from tests.admin.web import Web
from tests.support.serve import MantouProcess

EXAMPLE = Path(__file__).parents[2] / "deploy/kubernetes-keda.yaml"


def test_keda_reads_the_queue_by_the_services_name_and_another_name_is_refused(tmp_path):
    objects = {each["kind"]: each for each in yaml.safe_load_all(EXAMPLE.read_text())}
    secret = objects["Secret"]["stringData"]
    (container,) = objects["StatefulSet"]["spec"]["template"]["spec"]["containers"]
    (trigger,) = (each["metadata"] for each in objects["ScaledObject"]["spec"]["triggers"])
    references = objects["TriggerAuthentication"]["spec"]["secretTargetRef"]
    login = {each["parameter"]: secret[each["key"]] for each in references}
    for name, text in secret.items():
        (tmp_path / name).write_text(text)
    mount = next(each["mountPath"] for each in container["volumeMounts"] if each["name"] == "users")
    env = {each["name"]: each["value"].replace(mount, str(tmp_path)) for each in container["env"]}
    endpoint, queue = trigger["managementEndpoint"], trigger["destinationName"]
    path = (
        f"/api/jolokia/read/org.apache.activemq:type=Broker,brokerName={trigger['brokerName']},"
        f"destinationType=Queue,destinationName={queue}/QueueSize"
    )

    with MantouProcess(tmp_path / "data", env=env) as broker:
        keda = Web(broker.http_url, "{username}:{password}".format(**login))
        keda.send(f"/queues/{queue}", "a", "b")

        answer = keda.get(path, {"Host": endpoint, "Origin": f"http://{endpoint}"}).json
        refused = keda.get(path, {"Host": "mantou.elsewhere:8161"})

    assert (answer["status"], answer["value"]) == (200, 2)
    assert refused.status == 403 and "MANTOU_HTTP_ALLOWED_HOSTS" in refused.text
