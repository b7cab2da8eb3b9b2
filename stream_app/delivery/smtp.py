"""Sending e-mail through an SMTP server. No message here repeats its URL, which holds the password."""

import re
import smtplib
import ssl
from contextlib import closing, suppress
from email.message import EmailMessage
from email.utils import formatdate, getaddresses
from urllib.parse import unquote, urlsplit

from churn_core.errors import UserError
from churn_io.probes import is_loopback
from churn_io.settings import Settings, secret_text

TIMEOUT_SECONDS = 30
_USUAL_PORTS = {"smtp": 587, "smtps": 465}
_ADDRESS = re.compile(r"[\w.+'&#-]+@[\w-]+(\.[\w-]+)*")


def addresses_in(text: str, what: str) -> list[str]:
    """The addresses in a list such as `Ann <ann@shop.example>; bo@shop.example`. `what` names it in an error."""
    found = [address for _, address in getaddresses([text.strip(" ,;").replace(";", ",")])]
    if not (found and text.isprintable() and all(map(_ADDRESS.fullmatch, found))):
        raise UserError(f"{what} must be an e-mail address, or several with commas.")
    return list(dict.fromkeys(found))


class MailServer:
    def __init__(self, settings: Settings) -> None:
        try:
            self._url = url = urlsplit(secret_text(settings.smtp_url))
            self._port = url.port or _USUAL_PORTS.get(url.scheme, 0)
            is_plain = url.scheme in _USUAL_PORTS and url.path in ("", "/") and not (url.query or url.fragment)
        except ValueError:
            is_plain = False
        if not (is_plain and url.hostname and unquote(url.netloc).isascii()):
            raise UserError(
                "CHURNWATCH_SMTP_URL must be like smtp://USER:PASSWORD@HOST:587, or smtps://… for port 465, in ASCII. "
                "In the password, write / as %2F, ? as %3F, # as %23 and % as %25."
            )
        self._host = url.hostname
        self._from = settings.mail_from or ""
        self.sender = addresses_in(self._from, "CHURNWATCH_MAIL_FROM")[0]

    def send(self, to: str, identity: str, subject: str, text: str, html: str = "") -> None:
        """Returns once the server has taken the mail. One `identity` always gives the same Message-ID."""
        message = EmailMessage()
        message["From"] = self._from
        message["To"] = to
        message["Subject"] = subject
        message["Date"] = formatdate(usegmt=True)
        message["Message-ID"] = f"<{identity}@{self.sender.rpartition('@')[2]}>"
        message["Auto-Submitted"] = "auto-generated"
        message.set_content(text, cte="quoted-printable")
        if html:
            message.add_alternative(html, "html", cte="quoted-printable")
        try:
            self._hand_over(message, to)
        except smtplib.SMTPAuthenticationError:
            raise UserError("The mail server refused the login. Check CHURNWATCH_SMTP_URL.") from None
        except smtplib.SMTPRecipientsRefused as error:
            raise UserError(f"The mail server refused the address {to} ({error.recipients[to][0]}).") from None
        except smtplib.SMTPSenderRefused as error:
            raise UserError(
                f"The mail server refused CHURNWATCH_MAIL_FROM, or wants a login ({error.smtp_code})."
            ) from None
        except smtplib.SMTPResponseException as error:
            raise UserError(f"The mail server did not take the mail ({error.smtp_code}).") from None
        except smtplib.SMTPNotSupportedError as error:
            raise UserError(f"The mail server cannot be used: {error}") from None
        except ssl.SSLError:
            raise UserError(f"{self._host} has no valid TLS certificate on that port, so nothing was sent.") from None
        except (OSError, UnicodeError) as error:
            raise UserError(f"Cannot reach {self._host} ({type(error).__name__}). Check CHURNWATCH_SMTP_URL.") from None

    def _hand_over(self, message: EmailMessage, to: str) -> None:
        url = self._url
        tls = ssl.create_default_context()
        smtp: smtplib.SMTP
        if url.scheme == "smtps":
            smtp = smtplib.SMTP_SSL(self._host, self._port, timeout=TIMEOUT_SECONDS, context=tls)
        else:
            smtp = smtplib.SMTP(self._host, self._port, timeout=TIMEOUT_SECONDS)
        with closing(smtp):
            smtp.ehlo_or_helo_if_needed()
            # Only a server on this machine may go without TLS.
            if url.scheme == "smtp" and (smtp.has_extn("starttls") or not is_loopback(self._host)):
                smtp.starttls(context=tls)
            if url.username:
                smtp.login(unquote(url.username), unquote(url.password or ""))
            smtp.send_message(message, self.sender, [to])
            with suppress(OSError):
                smtp.quit()
