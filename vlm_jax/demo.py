"""A page on this machine for trying a predictor in a browser."""

import html
import pathlib
from typing import Any

import gradio as gr

from vlm_jax import errors
from vlm_jax.training import protocol

_MAX_UPLOAD = "4gb"
# Plays from the start of a span, and pauses once at its end.
_PLAY = """() => {
  const video = document.querySelector("#input video");
  video.ontimeupdate = () => {
    if (video.currentTime >= %(end)f) {
      video.pause();
      video.ontimeupdate = null;
    }
  };
  video.currentTime = %(start)f;
  video.play();
}"""


def _show(
  results: list[dict[str, Any]], picture: str | None, folder: pathlib.Path
) -> None:
  for result in results:
    if "spans" in result:
      gr.Textbox(result["query"], label="Query", interactive=False)
      with gr.Row():
        for start, end, confidence in result["spans"]:
          gr.Button(
            f"▶ {start:.1f} to {end:.1f} s ({confidence:.0%})", min_width=200
          ).click(None, js=_PLAY % dict(start=start, end=end))
  for path in dict.fromkeys(result[picture] for result in results if picture):
    gr.Image(path, show_label=False, buttons=["download", "fullscreen"])
  for result in results:
    # The paths of temporary files would mean nothing to the reader.
    rest = {k: v for k, v in result.items() if str(folder) not in str(v)}
    gr.JSON(rest, label="Result", open="spans" not in rest)


def page(predictor: protocol.Predictor, folder: pathlib.Path) -> gr.Blocks:
  """Lays out the predictor's form. `folder` has uploads and pictures."""
  form = predictor.form

  def predict(path: str | None, lines: str) -> list[dict[str, Any]]:
    queries = [line.strip() for line in lines.splitlines() if line.strip()]
    try:
      if path is None:
        raise errors.UserError(f"Choose the {form.medium} first.")
      output = folder / "results" if form.picture else None
      return predictor.predict(path, queries, output=output)
    except errors.UserError as error:
      # Gradio shows this message as HTML.
      raise gr.Error(html.escape(str(error)), print_exception=False) from error

  with gr.Blocks(title="vlm_jax", analytics_enabled=False) as blocks:
    results = gr.State([])
    with gr.Row():
      with gr.Column():
        options: dict[str, Any] = dict(
          sources=["upload"], elem_id="input", height=400
        )
        # These settings pass on the file itself, not a re-encoded copy.
        source = (
          gr.Video(**options)
          if form.medium == "video"
          else gr.Image(type="filepath", image_mode=None, **options)
        )
        queries = gr.Textbox(
          "",
          label=f"{form.queries}, one on each line",
          lines=3,
          visible=bool(form.queries),
        )
        run = gr.Button("Run", variant="primary")
      with gr.Column():
        gr.render(results, [results.change])(
          lambda x: _show(x, form.picture, folder)
        )
    # An answer must not stay beside another file.
    source.change(list, outputs=results)
    run.click(list, outputs=results).then(
      predict, [source, queries], results, show_progress_on=queries
    )
  return blocks


def launch(blocks: gr.Blocks, port: int | None) -> str:
  """Starts to serve on loopback, and returns the address."""
  _, address, _ = blocks.launch(
    server_name="127.0.0.1",
    server_port=port,
    share=False,
    ssr_mode=False,
    mcp_server=False,
    # The default fonts would be fetched from the web.
    theme=gr.themes.Default(font=["sans-serif"], font_mono=["monospace"]),
    footer_links=[],
    max_file_size=_MAX_UPLOAD,
    prevent_thread_lock=True,
    quiet=True,
  )
  return address
