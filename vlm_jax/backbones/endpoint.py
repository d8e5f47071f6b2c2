"""A client for an OpenAI-compatible chat endpoint that the user names."""

import base64
from collections.abc import Sequence
import dataclasses
import io
import os
from urllib import parse

import numpy as np
from PIL import Image
import requests
import urllib3

from vlm_jax import errors

# Not OPENAI_API_KEY: that key must not go to whichever server is named.
KEY_VARIABLE = "VLM_JAX_API_KEY"


def _image_part(frame: np.ndarray) -> dict:
  buffer = io.BytesIO()
  Image.fromarray(frame).save(buffer, "JPEG", quality=85)
  url = f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
  return {"type": "image_url", "image_url": {"url": url}}


@dataclasses.dataclass(frozen=True)
class Endpoint:
  """Sends prompts, and tries again after time-outs and passing failures."""

  url: str  # Up to and without "/chat/completions".
  model: str
  timeout: float = 120.0
  retries: int = 4
  backoff: float = 1.0  # Seconds; the wait doubles with each try.

  def __post_init__(self) -> None:
    parts = parse.urlsplit(self.url)
    if (
      parts.scheme not in ("http", "https")
      or "@" in parts.netloc
      or parts.query
    ):
      raise errors.UserError(
        "The endpoint must be a plain http:// or https:// address. Give any "
        f"key in the variable {KEY_VARIABLE}."
      )

  def complete(self, prompt: str, images: Sequence[np.ndarray] = ()) -> str:
    """Returns the answer to a prompt about RGB images."""
    content = [*map(_image_part, images), {"type": "text", "text": prompt}]
    key = os.environ.get(KEY_VARIABLE, "").strip()
    retry = urllib3.Retry(
      self.retries,
      allowed_methods=None,
      status_forcelist=(408, 429, 500, 502, 503, 504),
      backoff_factor=self.backoff,
      raise_on_status=False,
    )
    try:
      with requests.Session() as session:
        adapter = requests.adapters.HTTPAdapter(max_retries=retry)
        session.mount(f"{parse.urlsplit(self.url).scheme}://", adapter)
        response = session.post(
          self.url.rstrip("/") + "/chat/completions",
          json={
            "model": self.model,
            "messages": [{"role": "user", "content": content}],
            "temperature": 0,
          },
          headers={"Authorization": f"Bearer {key}"} if key else {},
          timeout=self.timeout,
          allow_redirects=False,
        )
    except (requests.RequestException, UnicodeError) as error:
      # Neither this error's text nor a body is shown: they may quote the key.
      raise errors.UserError(
        f"No answer came from {self.url} ({type(error).__name__})."
      ) from None
    if response.status_code != 200:
      raise errors.UserError(
        f"{self.url} answered with status {response.status_code}. Check the "
        f"address, the model's name and {KEY_VARIABLE}."
      )
    try:
      return response.json()["choices"][0]["message"]["content"].strip()
    except AttributeError, LookupError, TypeError, ValueError:
      raise errors.UserError(f"{self.url} sent no chat completion.") from None
