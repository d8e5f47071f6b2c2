"""Tests for the chat client, against a mock on the loopback address."""

import numpy as np
import pytest

from tests import mock_server
from vlm_jax import errors
from vlm_jax.backbones import endpoint


def _client(server, **options):
  return endpoint.Endpoint(server.url, "a-model", backoff=0, **options)


def test_it_sends_images_and_only_its_own_key(monkeypatch):
  monkeypatch.setenv("OPENAI_API_KEY", "for another server")
  with mock_server.serve([" hello ", "again"]) as server:
    assert (
      _client(server).complete("hi", [np.zeros((4, 4, 3), np.uint8)]) == "hello"
    )
    monkeypatch.setenv(endpoint.KEY_VARIABLE, "secret")
    _client(server).complete("hi")
  (path, key, body), (_, second_key, _) = server.requests
  assert (path, key, second_key) == (
    "/v1/chat/completions",
    None,
    "Bearer secret",
  )
  image, text = body["messages"][0]["content"]
  assert image["image_url"]["url"].startswith("data:image/jpeg;base64,")
  assert (text["text"], body["model"]) == ("hi", "a-model")


def test_it_tries_again_after_failures_and_a_time_out():
  with mock_server.serve([503, 429, mock_server.HANG, "done"]) as server:
    assert _client(server, timeout=0.5).complete("hi") == "done"
  assert len(server.requests) == 4


@pytest.mark.parametrize(
  "script, message, tries",
  [
    ([401], "status 401", 1),
    ([500] * 3, "status 500", 3),
    ([None], "no chat", 1),
  ],
)
def test_a_failure_is_named_without_the_key(
  script, message, tries, monkeypatch
):
  monkeypatch.setenv(endpoint.KEY_VARIABLE, "secret")
  with (
    mock_server.serve(script) as server,
    pytest.raises(errors.UserError, match=message) as caught,
  ):
    _client(server, retries=2).complete("hi")
  assert "secret" not in str(caught.value)
  assert len(server.requests) == tries
