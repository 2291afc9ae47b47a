"""Runs `sago view` in a subprocess, and operates its page in Chromium as a user would."""

import io
import re
import select
import shutil
import subprocess
import time
from contextlib import contextmanager

import numpy as np
from PIL import Image
from playwright.sync_api import expect, sync_playwright

CHROMIUM_FLAGS = [
    "--enable-unsafe-swiftshader",
    "--disable-quic",
    "--disable-background-networking",
]
TIMEOUT_S = 120  # without a GPU, the page renders slowly
PANEL_WIDTH = 330  # pixels


@contextmanager
def run_viewer(*arguments, prefix=(), **options):
    command = [*prefix, "sago", "view", "--port", "0", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)
    try:
        assert select.select([process.stdout], [], [], TIMEOUT_S)[0], "No address was printed."
        process.url = re.search(r"http://\S+", process.stdout.readline())[0]
        yield process
    finally:
        process.kill()
        process.communicate(timeout=TIMEOUT_S)


@contextmanager
def launch_chromium():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS)
        try:
            yield chromium
        finally:
            chromium.close()


@contextmanager
def open_page(chromium, url, width=860, height=520, pixel_ratio=1):
    viewport = {"width": width, "height": height}
    with chromium.new_page(viewport=viewport, device_scale_factor=pixel_ratio) as page:
        page.set_default_timeout(1000 * TIMEOUT_S)
        (viewer_page := ViewerPage(page)).load(url)
        yield viewer_page


def wait_until(condition, describe_state=lambda: "The condition is still false."):
    deadline = time.monotonic() + TIMEOUT_S
    while not (value := condition()):
        assert time.monotonic() < deadline, describe_state()
        time.sleep(0.1)
    return value


class ViewerPage:
    def __init__(self, page):
        self.page = page

    def load(self, url):
        self.page.goto(url)
        # viser's notification about software rendering would cover the scene.
        self.page.add_style_tag(content=".mantine-Notification-root { display: none }")

    def wait_for_message(self, text, role="status"):
        message = self.page.locator(f"p[role={role}]")
        expect(message).to_contain_text(text, timeout=1000 * TIMEOUT_S)

    def wait_for_count(self, expected_count):
        """Wait for a message about `expected_count` Gaussians, within 10%."""

        def is_shown():
            match = re.search(r"([\d,]+) Gaussians", self.get_message())
            return match and abs(int(match[1].replace(",", "")) / expected_count - 1) < 0.1

        wait_until(is_shown, self.get_message)

    def get_message(self):
        return self.page.locator("p[role]").inner_text()

    def get_button(self, label):
        return self.page.get_by_role("button", name=label, exact=True)

    def get_input(self, label):
        row = self.page.locator("label").get_by_text(label, exact=True)
        return row.locator("xpath=ancestor::*[.//input][1]//input").first

    def press(self, label, expected_message, role="status"):
        self.get_button(label).click()
        self.wait_for_message(expected_message, role)

    def fill(self, label, text):
        self.get_input(label).fill(text)
        self._flush_input()

    def choose(self, label, option):
        self.get_input(label).click()
        self.page.get_by_role("option", name=option, exact=True).click()
        self._flush_input()

    def download(self, label, directory):
        with self.page.expect_download() as download:
            self.get_button(label).click()
        download.value.save_as(path := directory / download.value.suggested_filename)
        return path

    def click(self, pixel, key=None):
        with self._hold_key(key):
            self.page.mouse.click(*map(float, pixel))

    def drag(self, start, end, key=None):
        with self._hold_key(key):
            self.page.mouse.move(*map(float, start))
            self.page.mouse.down()
            self.page.mouse.move(*map(float, end), steps=2)
            self.page.mouse.up()

    def find_pixels(self, color):
        """Return the CSS pixels [N, 2] of the 3D view that have about this color."""
        screenshot = Image.open(io.BytesIO(self.page.screenshot(scale="css"))).convert("RGB")
        differences = np.abs(np.array(screenshot, int)[:, :-PANEL_WIDTH] - color).max(axis=2)
        return np.argwhere(differences < 40)[:, ::-1]

    def wait_for_pixels(self, color, min_count=50):
        def find_enough_pixels():
            pixels = self.find_pixels(color)
            return len(pixels) >= min_count and pixels.tolist()

        return np.array(wait_until(find_enough_pixels))

    def wait_for_no_pixels(self, color):
        wait_until(lambda: len(self.find_pixels(color)) < 5)

    def _flush_input(self):
        """viser's client sends one GUI message per 50 ms, and drops all but the latest one."""
        self.page.evaluate("new Promise(resolve => setTimeout(resolve, 60))")

    @contextmanager
    def _hold_key(self, key):
        if key:
            self.page.keyboard.down(key)
        yield
        if key:
            self.page.keyboard.up(key)
