"""The stored notebooks as a static site."""

from collections.abc import Sequence
from html import escape
from pathlib import Path

from nbconvert import HTMLExporter

from abcopula.runner import outputs
from abcopula.support.atomic import write_bytes

_INDEX = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>abcopula</title>
<style>body {{ font: 17px/1.6 system-ui, sans-serif; max-width: 44em; margin: 3em auto; padding: 0 1em }}</style>
<h1>abcopula</h1>
<p>Approximate Bayesian computation, from socks to Gaussian copulas in hundreds of dimensions.</p>
<ol>{items}</ol></html>
"""
_PAGE_TOP = """<style>main { max-width: 62em; margin: auto } .jp-RenderedImage img { max-width: 100% }</style>
<p style="max-width: 62em; margin: auto"><a href="index.html">All notebooks</a></p><main>"""


def write_site(notebooks: Sequence[Path], out: Path) -> None:
    """Write a page for each notebook, and an index."""
    exporter, items = HTMLExporter(exclude_input_prompt=True, exclude_output_prompt=True), []
    for path in notebooks:
        notebook = outputs.read(path)
        title = notebook["cells"][0]["source"].partition("\n")[0].lstrip("# ")
        page, _ = exporter.from_notebook_node(notebook, {"metadata": {"name": title}})
        for caption in outputs.figures(notebook).values():
            page = page.replace("No description has been provided for this image", escape(caption), 1)
        for other in notebooks:
            page = page.replace(f'href="{other.name}', f'href="{other.stem}.html')
        write_bytes(out / f"{path.stem}.html", page.replace("<main>", _PAGE_TOP, 1).encode())
        items.append(f'<li><a href="{escape(path.stem)}.html">{escape(title)}</a></li>')
    write_bytes(out / "index.html", _INDEX.format(items="".join(items)).encode())
