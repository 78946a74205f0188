"""Which kind each provider's failures are."""

import email.utils
import json
import time

import pytest

from codewhale.providers.errors import classify, stated_window


def error(message="no", **fields):
    return json.dumps({"error": {"message": message, **fields}})


def gemini_quota(quota_id):
    details = [{"violations": [{"quotaId": quota_id}]}, {"retryDelay": "7.5s"}]
    return f"[{error('You exceeded your quota; see your billing details.', code=429, details=details)}]"


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        *((status, "", "transient") for status in (408, 409, 500, 502, 503, 529)),
        *((status, "", "rejected") for status in (307, 400, 403, 404, 422)),
        (429, error(code="slow_down"), "rate_limit"),
        (429, gemini_quota("RequestsPerMinutePerProject"), "rate_limit"),
        (400, error("Rate limit hit: reduce the length of the messages"), "rate_limit"),
        (402, "", "quota"),
        (429, error(type="insufficient_quota"), "quota"),
        (429, error(code="credit_balance_exhausted"), "quota"),
        (429, error(code="organization_spend_limit_exceeded"), "quota"),
        (429, error(code="project_spend_limit_exceeded"), "quota"),
        (429, error(code="organization_usage_limit_exceeded"), "quota"),
        (
            429,
            error(type="rate_limit_error", details={"error_code": "enforced_spend_limit_reached"}),
            "quota",
        ),
        (429, gemini_quota("RequestsPerDayPerProject"), "quota"),
        (400, error("Your credit balance is too low."), "quota"),
        (400, error("You have reached your specified workspace API usage limits."), "quota"),
        (401, "", "auth"),
        (400, '{"error": "Incorrect API key provided."}', "auth"),
        (400, f"[{error('API key not valid.')}]", "auth"),
        (404, error("There is no model named big", code="model_not_found"), "rejected"),
        (500, error("tools param requires --jinja flag"), "rejected"),
        (400, error("tool choice requires --enable-auto-tool-choice"), "rejected"),
        (413, error(type="request_too_large"), "overflow"),
        (400, error("This block is bound to a different conversation."), "reasoning"),
        (400, error("Invalid `signature` in `thinking` block"), "reasoning"),
        (400, error("`thinking` blocks in the latest assistant message cannot be modified"), "reasoning"),
        (400, error(code="invalid_encrypted_content"), "reasoning"),
        (400, error("Item 'rs_1' of type 'reasoning' was provided without its follower"), "reasoning"),
        (404, error("Item with id 'rs_1' not found."), "reasoning"),
        (400, error("The call is missing a thought_signature"), "reasoning"),
        (500, error("image input is not supported"), "images"),
        (400, error("This model does not support parameter reasoningEffort"), "effort"),
        (400, error("Verify your organization first", param="reasoning.summary"), "effort"),
        (502, '<html><a href="/support"><img src="image.png"></a>Bad gateway</html>', "transient"),
        (None, error(type="overloaded_error"), "transient"),
        (None, error(code="rate_limit_exceeded"), "rate_limit"),
        (None, error(code=402), "quota"),
        (None, error(code=400), "rejected"),
        (None, error(type="invalid_request_error"), "rejected"),
        (
            None,
            error(code="tool_use_failed", status_code=400, failed_generation="invalid api key"),
            "transient",
        ),
    ],
)
def test_kinds(status, body, kind):
    failure = classify("acme", status, body, {})
    assert (failure.kind, failure.retryable) == (kind, kind in ("transient", "rate_limit"))


@pytest.mark.parametrize(
    ("body", "window"),
    [
        (error("Prompt is too long: 9000 tokens > 8000 maximum"), 8000),
        (error("The input exceeds the context window."), None),
        (error(code="context_length_exceeded"), None),
        (error("Input token count (9000) exceeds the maximum number of tokens allowed (8000)"), 8000),
        (error("The maximum context length is 8000 tokens, and you sent 9000."), 8000),
        (error("The tokens to keep are greater than the context length"), None),
        (error("The maximum prompt length is 8000, not 9000"), 8000),
        (error("Please reduce the length of the messages."), None),
        (error("9000 tokens: too large for model with 8000 maximum context length"), 8000),
        (error("9000 tokens exceeds the available context size (8000 tokens)"), 8000),
    ],
)
def test_overflow_and_the_window_that_it_names(body, window):
    failure = classify("acme", 400, body, {})
    assert (failure.kind, stated_window(failure)) == ("overflow", window)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (error("the cause"), "the cause"),
        (f"[{error('the cause')}]", "the cause"),
        ('{"error": "the cause"}', "the cause"),
        ('{"detail": "the cause"}', "the cause"),
        ('{"message": "the cause"}', "the cause"),
        (error("Upstream failed", metadata={"raw": "the cause"}), "Upstream failed: the cause"),
        ("<html><style>p {color: red}</style><p>the\ncause</p></html>", "the cause"),
        ("the \x1b cause", "the ␛ cause"),
        ("", "(no message)"),
        ("[" * 5000, "[" * 599 + "…"),
    ],
    ids=lambda each: each[:20],
)
def test_the_message_is_in_the_providers_own_words(body, words):
    assert str(classify("acme", 500, body, {})) == f"acme answered 500: {words}"


@pytest.mark.parametrize(
    ("headers", "body", "seconds"),
    [
        ({"retry-after": "3"}, "", 3),
        ({"retry-after": "3", "retry-after-ms": "250"}, "", 0.25),
        ({"retry-after": "-3"}, "", 0),
        ({"retry-after": "Sat, 01 Jan 2000 00:00:00 GMT"}, "", 0),
        ({"retry-after": "soon"}, "", None),
        ({}, gemini_quota("PerMinute"), 7.5),
    ],
)
def test_the_wait_that_is_asked_for(headers, body, seconds):
    assert classify("acme", 429, body, headers).retry_after == seconds


def test_a_wait_until_a_date(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1e9)
    assert (
        classify("acme", 429, "", {"retry-after": email.utils.formatdate(1e9 + 90, usegmt=True)}).retry_after
        == 90
    )


@pytest.mark.parametrize(("status", "told", "retried"), [(400, "true", True), (500, "false", False)])
def test_x_should_retry_is_obeyed(status, told, retried):
    assert classify("acme", status, "", {"x-should-retry": told}).retryable == retried


@pytest.mark.parametrize("words", ["Bad key", "Bad key."])
def test_advice_follows_as_a_sentence_of_its_own(words):
    assert str(classify("acme", 401, error(words), {})) == "acme answered 401: Bad key. Check the key."


@pytest.mark.parametrize("status", [403, 404])
def test_a_refusal_of_the_whole_request_names_what_to_check(status):
    assert "providers.acme.base_url" in str(classify("acme", status, error("nope"), {}))
