"""A message gives the text that a mail program shows."""

from email.message import EmailMessage

import pytest

from tests.documents import read

TEXT = "Die Lieferung für das Café kommt später."


def message(subject="Grüße aus Köln", text=TEXT, **options):
    mail = EmailMessage()
    mail["From"], mail["Subject"] = "Zoë <zoe@example.org>", subject
    mail["Date"] = "Tue, 05 Mar 2024 09:15:00 +0100"
    mail.set_content(text, **options)
    return mail


@pytest.mark.parametrize("charset", ["utf-8", "iso-8859-1"])
@pytest.mark.parametrize("cte", ["base64", "quoted-printable", "8bit"])
def test_a_message_is_decoded(tmp_path, cte, charset):
    data = bytes(message(cte=cte, charset=charset)).replace(b"\n", b"\r\n")
    [(text, about)], _ = read(tmp_path / "a.eml", data)
    assert text.startswith("Grüße aus Köln\n\nFrom: Zoë") and text.endswith(f"\n\n{TEXT}")
    assert about == {
        "title": "Grüße aus Köln",
        "headings": ["Grüße aus Köln"],
        "from": "Zoë <zoe@example.org>",
        "date": "2024-03-05T09:15:00+01:00",
        "line": 1,
    }


@pytest.mark.parametrize("header", ["", "Content-Type: text/plain; charset=unknown-8bit\n"])
def test_a_message_without_a_known_character_set(tmp_path, header):
    [(text, _)], _ = read(tmp_path / "a.eml", f"Subject: Grüße\nDate: soon\n{header}\n{TEXT}")
    assert text.startswith("Grüße") and text.endswith(TEXT)


@pytest.mark.parametrize(
    ("declared", "real", "text"),
    [
        ("us-ascii", "utf-8", TEXT),
        ("iso-8859-1", "cp1252", "Das Café schließt – es kostet 5 €."),
        ("gb2312", "gbk", "朱镕基说码头今天关闭"),
    ],
)
def test_a_message_that_declares_the_wrong_character_set(tmp_path, declared, real, text):
    data = f"Subject: {text}\nContent-Type: text/plain; charset={declared}\n\n{text}".encode(real)
    chunks, notes = read(tmp_path / "a.eml", data)
    assert [chunk.text for chunk in chunks] == [f"{text}\n\n{text}"]
    assert len(notes) == (real != "utf-8")


def test_one_form_is_read_with_forwarded_mail_and_the_names_of_attachments(tmp_path):
    mail = message(text="See HTML.")
    mail.add_alternative(f"<style>p {{}}</style><p>{TEXT}</p>", subtype="html")
    mail.add_attachment(b"%PDF", "application", "pdf", filename="bill.pdf")
    mail.add_attachment(message("Earlier", "It left on Monday."))
    [(text, _)], [note] = read(tmp_path / "a.eml", bytes(mail))
    assert f"{TEXT}\n\nAttachment: bill.pdf\n\nEarlier" in text and text.endswith("on Monday.")
    assert "See HTML" not in text and "'bill.pdf'" in note


@pytest.mark.parametrize("ending", [b"\n", b"\r\n"])
def test_a_mailbox_has_a_part_for_each_message(tmp_path, ending):
    opening = b"From zoe@example.org Tue Mar  5 09:15:00 2024\n"
    mails = [message("One", "Hi.\n\nFrom here on, walk.\n>From there, run."), message("Two")]
    data = b"\n".join(opening + bytes(mail) for mail in mails).replace(b"\n", ending)
    one, two = read(tmp_path / "a.mbox", data)[0]
    assert one.text.endswith("From here on, walk.\nFrom there, run.")
    assert (two.metadata["message"], two.metadata["headings"]) == (2, ["Two"])
