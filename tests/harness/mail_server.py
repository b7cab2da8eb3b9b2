"""A real SMTP server on loopback, which wants TLS and a login."""

from email import message_from_bytes, policy

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from churnwatch.up.processes import free_port
from tests.harness.proxy import tls_for_localhost

PASSWORD = "s3cret/p@ss"


class MailServer:
    """It refuses the addresses in `unknown`, and takes a mail to those in `unanswered` but says that it did not."""

    def __init__(self, folder, scheme="smtp"):
        tls, self.certificate = tls_for_localhost(folder)
        self.mails, self.unknown, self.unanswered, port = [], set(), set(), free_port()
        options = {"tls_context": tls, "require_starttls": True, "auth_required": True}
        if scheme == "smtps":
            options = {"ssl_context": tls, "auth_require_tls": False}
        self._controller = Controller(self, "127.0.0.1", port, authenticator=self._log_in, **options)
        self.settings = {
            "smtp_url": f"{scheme}://shop:s3cret%2Fp%40ss@localhost:{port}",
            "mail_from": "churnwatch <watch@shop.example>",
            "mail_to": "manager@shop.example",
        }

    @staticmethod
    def _log_in(server, session, envelope, mechanism, login):
        return AuthResult(success=login.password == PASSWORD.encode(), handled=False)

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.unknown:
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        mail = message_from_bytes(envelope.content, policy=policy.default)
        assert envelope.rcpt_tos == [mail["To"]]
        self.mails.append(mail)
        return "451 Try again" if mail["To"] in self.unanswered else "250 OK"

    def to(self, address):
        return [mail for mail in self.mails if mail["To"] == address]

    def __enter__(self):
        self._controller.start()
        return self

    def __exit__(self, *_):
        self._controller.stop()


def body_of(mail, kind):
    return mail.get_body([kind]).get_content()
