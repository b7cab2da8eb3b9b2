"""Kafka over SASL with TLS, and Redis over TLS with a password."""

import subprocess

import pytest
from confluent_kafka.admin import ScramCredentialInfo, ScramMechanism, UserScramCredentialUpsertion

from churnwatch.demo.processes import free_port, private_redis
from tests.harness.broker import Broker, why_no_kafka
from tests.harness.end_to_end import end_to_end
from tests.harness.installation import Installation, wait_for
from tests.harness.tools import require, tool

PASSWORD = "correct-horse-9f2c"
LOGIN = "org.apache.kafka.common.security.{} required{};"


@pytest.fixture
def secured(tmp_path):
    require(why_no_kafka())
    key, certificate, both = (tmp_path / f"{name}.pem" for name in ("key", "certificate", "both"))
    request = [
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-subj",
        "/CN=test",
        "-addext",
        "subjectAltName=IP:127.0.0.1",
    ]
    subprocess.run([tool("openssl"), *request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    both.write_text(key.read_text() + certificate.read_text())
    kafka_port, redis_port = free_port(), free_port()
    properties = {
        "extra_listeners": f",SASL_SSL://127.0.0.1:{kafka_port}",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": both,
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": LOGIN.format(
            "plain.PlainLoginModule", f' user_ops="{PASSWORD}"'
        ),
        "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": LOGIN.format("scram.ScramLoginModule", ""),
    }
    tls = [
        "--port",
        "0",
        "--tls-port",
        redis_port,
        "--tls-cert-file",
        certificate,
        "--tls-key-file",
        key,
        "--tls-auth-clients",
        "no",
    ]
    with (
        Broker(tmp_path, **properties) as broker,
        private_redis(tmp_path, redis_port, *map(str, tls), "--requirepass", PASSWORD),
    ):
        scram = UserScramCredentialUpsertion(
            "ops", ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096), PASSWORD.encode()
        )
        broker.admin.alter_user_scram_credentials([scram])["ops"].result()
        login = {"kafka_username": "ops", "kafka_password": PASSWORD, "kafka_ca_file": certificate}
        url = f"rediss://:{PASSWORD}@127.0.0.1:{redis_port}?ssl_ca_certs={certificate}"
        with Installation(broker, url, tmp_path, kafka_brokers=f"127.0.0.1:{kafka_port}", **login) as site:
            yield site


def test_end_to_end_over_sasl_and_tls_with_no_secret_in_any_output(secured, model_dir):
    printed = end_to_end(secured, model_dir)
    wait_for(lambda: secured.run("status", check=False, kafka_sasl_mechanism="SCRAM-SHA-512").returncode == 0, "SCRAM")
    wrong_url = secured.settings.redis_url.get_secret_value().replace(PASSWORD, f"{PASSWORD}x")
    for wrong, advice in [
        ({"kafka_password": f"{PASSWORD}x"}, "login"),
        ({"kafka_ca_file": ""}, "certificate"),
        ({"redis_url": wrong_url}, "refused the login"),
        ({"redis_url": wrong_url.replace("x@", "/#@")}, "REDIS_URL"),
    ]:
        result = secured.run("status", check=False, **wrong)
        assert (result.returncode, advice in result.stderr, "Traceback" in result.stderr) == (1, True, False)
        printed += result.stderr
    assert PASSWORD not in printed
