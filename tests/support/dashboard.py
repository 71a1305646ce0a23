"""Reading the dashboard's page as a user would. What the canvas shows is read from its pixels."""

import re
import subprocess
import sys
from contextlib import contextmanager

from support.programs import eventually

# Without a layout of its own, this finds a node as a user would: by pointing, and reading what the page says is there.
NODE_AT = """async (name) => {
    const { camera } = await import("./main.js"), canvas = camera.canvas, box = canvas.getBoundingClientRect();
    for (let y = 0.2; y < camera.whole.h; y++) for (let x = 0.2; x < camera.whole.w; x++) {
        const left = (x - camera.x) * camera.scale + box.width / 2;
        const top = (y + 0.3 - camera.y) * camera.scale + box.height / 2;
        canvas.dispatchEvent(new PointerEvent("pointermove", { clientX: box.left + left, clientY: box.top + top }));
        const words = document.getElementById("pointed").textContent;
        if (words.includes(` ${name}: `)) {
            const rgb = [...canvas.getContext("2d").getImageData(left, top, 1, 1).data.slice(0, 3)];
            const colour = "#" + rgb.map((v) => v.toString(16).padStart(2, "0")).join("");
            return { words: words.split(": ")[1], colour, at: [box.left + left, box.top + top] };
        }
    }
}"""
CORNER = """import("./main.js").then(({ camera }) => {
    const box = camera.canvas.getBoundingClientRect();
    return [box.left + box.width / 2 + (0.5 - camera.x) * camera.scale,
            box.top + box.height / 2 + (0.5 - camera.y) * camera.scale];
})"""
USED, FREE, DOWN, NO_GPUS = "#2f78bd", "#2a323d", "#ffb000", "#2c5a55"


@contextmanager
def command(*arguments):
    """Gives the first address that it prints."""
    with subprocess.Popen(
        [sys.executable, "-m", "rackfit.cli", *map(str, arguments)], stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield next(found[0] for line in process.stdout if (found := re.search(r"http://\S+", line)))
        finally:
            process.terminate()
    assert process.returncode == 0


def shows(page, node, words, colour=None):
    def seen():
        found = page.evaluate(NODE_AT, node)
        assert found and (found["words"], found["colour"]) == (words, colour or found["colour"])
        return True

    eventually(seen)


def tab(page, name):
    page.get_by_role("tab", name=name).click()


def select(page, node):
    """By clicks on the map, of which the first few zoom in."""

    def selected():
        page.mouse.click(*page.evaluate(NODE_AT, node)["at"])
        return page.locator("#selection").is_visible()

    eventually(selected)
