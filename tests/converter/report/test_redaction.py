import pytest

from converter.report.redaction import redacted, without_secrets


@pytest.mark.parametrize(
    ("location", "shown"),
    [
        ("https://me:secret@host:8443/a/m.onnx?signature=secret#secret", "https://host:8443/a/m.onnx"),
        ("HTTPS://secret@host/my model.onnx?secret", "HTTPS://host/my model.onnx"),
        ("https://me:se@cret@host/m.onnx", "https://host/m.onnx"),
        ("https://me:12/secret@host/m.onnx", "https://...@host/m.onnx"),
        ("https://me:se?cret@host/m.onnx", "https://..."),
        ("https://host/m.onnx?user=me@secret", "https://..."),
        ("tls://me:secret@host:8786", "tls://host:8786"),
        ("hf:org/name@main", "hf:org/name@main"),
        ("C:/models/a@b#1.onnx", "C:/models/a@b#1.onnx"),
    ],
)
def test_without_secrets(location, shown):
    assert without_secrets(location) == shown


def test_every_url_of_a_message_is_redacted():
    assert redacted("from https:/me:secret@a/m to ftp://b/m?secret") == "from https:/a/m to ftp://b/m"
