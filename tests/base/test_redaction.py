import json
import shlex

import pytest

from orchestrator.redaction import command_secrets, is_private, is_secret_name, redact, secret_values


@pytest.mark.parametrize(
    "name", ["HF_TOKEN", "WANDB_API_KEY", "AWS_SECRET_ACCESS_KEY", "PGPASSWORD", "ORCH_WEBHOOK_URL", "db_pass"]
)
def test_secret_names(name):
    assert is_secret_name(name)


@pytest.mark.parametrize(
    "name", ["PWD", "OLDPWD", "TOKENIZERS_PARALLELISM", "MAX_TOKENS", "SSH_AUTH_SOCK", "PAD_TOKEN", "GIT_AUTHOR_NAME"]
)
def test_ordinary_names(name):
    assert not is_secret_name(name)


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("https://me:hunter22@example.test/simple", "https://***@example.test/simple"),
        ("https://only-a-token@example.test", "https://***@example.test"),
        ("postgresql://me:p@ss@example.test/db", "postgresql://***@example.test/db"),
        ("https://example.test/data?x=1&access_token=abc", "https://example.test/data?x=1&access_token=***"),
        ("git+https://example.test/repo@v1", "git+https://example.test/repo@v1"),
    ],
)
def test_credentials_in_addresses_are_masked(address, shown):
    assert redact(address, []) == shown


def test_a_password_from_an_address_is_masked_wherever_it_turns_up():
    secrets = secret_values({"PIP_INDEX_URL": "https://me:open%20sesame@example.test"})
    assert redact("denied: open sesame", secrets) == "denied: ***"


def test_secret_flags_are_told_from_ordinary_ones():
    command = [
        "train",
        "--api-key",
        "abcdef1",
        "hub.token=ghijkl2",
        "--label-key",
        "sentiment",
        "--pad_token",
        "<pad__>",
    ]
    assert sorted(command_secrets(command)) == ["abcdef1", "ghijkl2"]


@pytest.mark.parametrize("flag", ["--wandb-key", "--hf_auth", "-pat", "--db-pass"])
def test_a_key_like_value_of_a_flag_is_secret(flag):
    assert (
        command_secrets([flag, "3f9a1c0b7e5d4a2f"])
        == command_secrets([f"{flag}=3f9a1c0b7e5d4a2f"])
        == ["3f9a1c0b7e5d4a2f"]
    )
    assert command_secrets([flag, "pixel_values"]) == []


@pytest.mark.parametrize(
    ("name", "value", "private"),
    [
        ("GITHUB_PAT", "abcdefgh", True),
        ("AZURE_STORAGE_CONNECTION_STRING", "AccountName=a;AccountKey=Zm9v", True),
        ("ANYTHING", "correct horse", True),
        ("NCCL_AUTH_TOKEN", "abcdefgh", True),
        ("ACCOUNT", "123456789012", True),
        ("EPOCHS", "100000", False),
        ("WANDB_MODE", "offline", False),
        ("CUBLAS_WORKSPACE_CONFIG", ":4096:8", False),
        ("DATA_DIR", "/mnt/data", False),
    ],
)
def test_a_variable_is_private_unless_plainly_harmless(name, value, private):
    assert is_private(name, value) is private


@pytest.mark.parametrize(
    "show",
    [
        repr,
        ascii,
        json.dumps,
        shlex.quote,
        lambda text: json.dumps(repr({"a": text})),
        lambda text: repr(text.encode()),
    ],
)
@pytest.mark.parametrize("secret", ["open\\'sesame", 'open\\"sesame', "open'\"é\nsesame"])
def test_a_secret_is_masked_however_it_is_escaped(show, secret):
    assert "sesame" not in redact(show(secret), [secret])
