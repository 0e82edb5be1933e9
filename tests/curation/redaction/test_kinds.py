"""What each kind finds, and what it leaves alone. Every value is made up."""

import random
import re

import pyarrow as pa
import pytest

from benchmarks.redaction_values import USUAL, spell, spellings_in
from packline.curation.redaction import KINDS, _rules, libraries, redact_text, scrubbed
from packline.curation.redaction.batch import hinted_rules
from packline.curation.redaction.json_text import plain

HARMLESS = """\
555-1234=-679 and 100-200-3000 and <<48/2=24>> and 1 000 000 000 and 80000-24000 and 500-200-1000
He has 800-250-1234=-684, or 5+14155552671, or $415 555 2671
2023-10-05 14:30:00, 05.10.2023, 10/05/2023 12:00, 1999-2004, 2002-10-27 01:30:00 EDT-0400 / 2002-10-27
Call me on 2023-10-05. The phone costs 1299.99 and sold 12345678 units. He called f with 12345678.
{"created": 1696516200, "ms": 1696516200123, "call_id": 1234567890, "Smartphone": "1801728040"}
version 1.2.3.4, v10.0.19041.1, numpy==1.2.3.4, Chrome/120.0.0.0, Section 8.2.4.45, 1.3.6.1.5.5.7.3.1
127.0.0.1, 0.0.0.0:80, 255.255.255.0, 224.0.0.251, ::1, 999.1.1.1, 00:1a:2b:3c:4d:5e, 12:30:45
ISBN 978-0-306-40615-7, ISBN 0-306-40615-2, order number 415-555-2671, order 112-1234567-1234567
4111.111111111111, 0.4111111111111111, +37.7749295, -122.4194155, 4111 1111 1111 1112, 2019 2020 2021 2022
123e4567-e89b-12d3-a456-426614174000 and commit 9fceb02d0ae598e95dc970b74767f19372d61af8
a[::2], a[1::2], a[2020::2], std::vector, Face::add, @app.route("/")
a@b, x @ w.T, a@self.weight, W@np.ones(3)
pkg@1.2.3, logo@2x.png, git@github.com:org/repo, @scope/name, follow @alice.smith, look at example.com
api_key = "YOUR_API_KEY", password = input(), token = tokenizer.eos_token, key="my_api_key", auth: t.AuthType
password = os.environ["DB_PASSWORD"]; password: str; PASSWORD=${DB_PASSWORD}; {"password": "string"}
The password is incorrect. Password: must be long. A password 12-character rule. The key is consistency.
Bearer $TOKEN, Bearer authentication, Basic JavaScript, postgres://user:password@localhost/db
sk-xxxxxxxxxxxxxxxxxxxxxxxx, ["password", "user2name"], Basic HTML/CSS3, this@MainActivity.finish
Fix token refresh in 9fceb02d0ae598e95dc970b74767f19372d61af8, SERVER_AUTH = '1.3.6.1.5.5.7.3.1'
The cell has 1048576, 640 480 1920 1080, +1 2 3 4 5 6 7 8 9 10 11, 3600000000000 + 62426244000
{"calls": 12345678}, iPhone 15 128 256 512, call me at 10.30-11.30, 10.1016/j.cell.2020.01.001
{"tool_call_id": "call_Ab3dEf9Hk2LmNp4QrSt6UvWx", "name": "hf_download_model_weights", "max_tokens": 12345678}
{"next_page_token": "Ab3dEf9Hk2LmNp4Q", "prompt": "Password: ", "next": 1}, sk-learn-compatible-estimators
6 + 5559-775 - 356, 731 832 4043 5 8, 02 01 2019 07 10, 3025 8879 3599 258
DE00 3704 0044 0532 0130 00 has the wrong check digits"""


def planted(kind):
    draw = random.Random(1)
    return [spell(kind, spelling, draw) for spelling in spellings_in(USUAL[kind])]


@pytest.mark.parametrize("kind", KINDS)
def test_each_spelling_loses_its_values_and_nothing_else(kind):
    for text, values in planted(kind):
        expected = f"Here: {text}"
        for value in values:
            expected = expected.replace(value, "█")
        redacted = redact_text(f"Here: {text}", KINDS)

        assert re.sub(rf"<{kind.upper()}_\d>", "█", redacted).replace('"', "") == re.sub(
            r'"|(?<=█)\.0', "", expected
        )
        assert redact_text(redacted, KINDS) == redacted


@pytest.mark.parametrize("text", HARMLESS.splitlines())
def test_text_that_only_looks_like_a_value_stays(text):
    assert redact_text(text, KINDS) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("+1 415 555 2671, (415) 555-2671; id 4155552671", "<PHONE_1>, <PHONE_1>; id <PHONE_1>"),
        ("020 7946 0958 = no; +44 (0)20 7946 0958; +1 207 946 0958", "<PHONE_1> = no; <PHONE_1>; <PHONE_2>"),
        ("Ann@X.com, bo@x.com, ann [at] x [dot] com", "<EMAIL_1>, <EMAIL_2>, <EMAIL_1>"),
        ("4111111111111111, 4111 1111 1111 1111", "<CARD_1>, <CARD_1>"),
        ("DE89370400440532013000, de89 3704 0044 0532 0130 00", "<IBAN_1>, <IBAN_1>"),
        ("2001:db8::1, 2001:0DB8:0:0:0:0:0:1, 10.0.0.1", "<IP_1>, <IP_1>, <IP_2>"),
        ("hunter22 or hunter222? password: hunter22", "<SECRET_1> or hunter222? password: <SECRET_1>"),
        ("10.0.0.1 4111 1111 1111 1111 5500 0000 0000 0004", "<IP_1> <CARD_1> <CARD_2>"),
        ('password="weather" get_weather weather', 'password="<SECRET_1>" get_weather <SECRET_1>'),
        ("ann@x.com is not <EMAIL_1>", "<EMAIL_2> is not <EMAIL_1>"),
    ],
)
def test_one_value_has_one_stand_in(text, expected):
    assert redact_text(text, KINDS) == expected


def test_a_secret_recurs_among_many_others():
    redacted = redact_text(" ".join(f"{n}x!z, password={n}x!z" for n in range(100, 250)), KINDS)

    assert redacted == " ".join(f"<SECRET_{n}>, password=<SECRET_{n}>" for n in range(1, 151))


def test_a_private_key_goes_when_it_is_cut_or_split_into_strings():
    begin, end = (f"-----{word} PRIVATE KEY-----" for word in ("BEGIN", "END"))
    line = "aB3dEf9Hk2" * 6

    assert redact_text(f"{begin}\n{line}\nWhat is this?", KINDS) == "<SECRET_1>\nWhat is this?"
    assert redact_text(f"It ends {line}\nAb==\n{end}", KINDS) == "It ends <SECRET_1>"
    assert redact_text(f'["{begin}", "{line}"]', KINDS) == '["<SECRET_1>", "<SECRET_1>"]'
    assert redact_text(f"It starts with {begin} and so on", KINDS) == f"It starts with {begin} and so on"


def test_only_the_chosen_kinds_count():
    text = "10.0.0.1 ann@x.com 415-555-2671"

    assert redact_text(text, ["ip", "card"]) == "<IP_1> ann@x.com 415-555-2671"
    assert libraries(["email", "ip", "secret"]) == ""
    assert re.fullmatch(r"phonenumbers [\d.]+, python-stdnum [\d.]+", libraries(KINDS))


@pytest.mark.parametrize("kind", KINDS)
def test_the_hints_pass_every_text_in_which_a_rule_finds_something(kind):
    rules, texts = _rules(frozenset([kind])), [text for text, _ in planted(kind)] + HARMLESS.splitlines()
    texts += [text.replace("=", "\\t=\\n").replace(": ", ":\\n") for text in texts]
    texts += ["x\\n" + text.replace("/", "\\/").replace("@", "\\u0040") for text in texts[::2]]
    texts += ["x\\n" + text for text in texts]
    hinted = hinted_rules(pa.array(texts), rules)

    for index, text in enumerate(texts):
        assert not [rule for rule in rules if rule not in hinted[index] and any(rule.find(plain(text)))], text


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (
            "The role is 'alice.smith@exam. Use one of: user, tool.",
            "The role is '***. Use one of: user, tool.",
        ),
        ("It is {'a': 'mail alice.smi. Give true or false.", "It is {'a': 'mail ***. Give true or false."),
        ("""It has '{"password": "hunt. Fix it.""", """It has '{"password": "***. Fix it."""),
        ("Near 4111 1111 11 and ann@x.com", "Near *** and <EMAIL_1>"),
        ("It holds sk-proj-abc123… and …ple.com", "It holds ***… and …***"),
        ("Near DE89 3704 00, 192.168.1, 2001:db8:85 or +44 20", "Near ***, ***, *** or ***"),
    ],
)
def test_a_message_keeps_no_piece_of_a_value(message, expected):
    assert scrubbed(message, KINDS) == expected


def test_an_ordinary_message_stays_readable():
    message = (
        "Expected a string under 'content', found 12, in over 100,000 records. It isn't float32 or UTF-8. "
        "'usage.prompt_tokens_details' has 123456 tokens, on line 1234567."
    )

    assert scrubbed(message, KINDS) == message
