"""The system's Chromium and Firefox behind one small interface. Neither uses the network."""

import itertools
import json
import os
import re
import subprocess
from contextlib import contextmanager

HEIGHT = 720


class Chromium:
    """Driven by Playwright."""

    def __init__(self, page):
        self.page, self.complaints = page, []
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda complaint: self.complaints.append(complaint))
        page.on("request", lambda r: r.url.startswith("file:") or self.complaints.append(r.url))

    def resize(self, width):
        self.page.set_viewport_size({"width": width, "height": HEIGHT})

    def open(self, path):
        self.page.goto(path.as_uri())

    def back(self):
        self.page.go_back(wait_until="commit")

    def evaluate(self, expression):
        return self.page.evaluate(expression)

    def point(self, x, y, click=False):
        (self.page.mouse.click if click else self.page.mouse.move)(x, y)

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)


@contextmanager
def chromium(program, theme, folder):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=program, args=["--disable-background-networking"]
        )
        yield Chromium(browser.new_page(color_scheme=theme, reduced_motion="reduce"))


class Firefox:
    """Driven by WebDriver BiDi, since Playwright needs a Firefox of its own."""

    def __init__(self, socket):
        self.socket, self.ids, self.complaints = socket, itertools.count(), []
        self.send("session.new", capabilities={})
        self.context = self.send("browsingContext.create", type="tab")["context"]
        events = ["log.entryAdded", "browsingContext.userPromptOpened", "network.beforeRequestSent"]
        self.send("session.subscribe", events=events, contexts=[self.context])

    def send(self, method, **params):
        self.socket.send(json.dumps({"id": next(self.ids), "method": method, "params": params}))
        while (message := json.loads(self.socket.recv(timeout=120)))["type"] == "event":
            url = message["params"].get("request", {}).get("url", "")
            if not url.startswith(("file:", "data:")):
                self.complaints.append(message["params"])
        assert message["type"] == "success", message
        return message["result"]

    def resize(self, width):
        viewport = {"width": width, "height": HEIGHT}
        self.send("browsingContext.setViewport", context=self.context, viewport=viewport)

    def open(self, path):
        url = path.as_uri()
        self.send("browsingContext.navigate", context=self.context, url=url, wait="complete")

    def back(self):
        self.send("browsingContext.traverseHistory", context=self.context, delta=-1)

    def evaluate(self, expression):
        reply = self.send(
            "script.evaluate",
            expression=f"(async () => JSON.stringify(await ({expression}) ?? null))()",
            target={"context": self.context},
            awaitPromise=True,
        )
        assert reply["type"] == "success", reply["exceptionDetails"]["text"]
        return json.loads(reply["result"]["value"])

    def point(self, x, y, click=False):
        actions = [{"type": "pointerMove", "x": x, "y": y}]
        if click:
            actions += [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        self._perform("pointer", actions)

    def press(self, *keys):
        codes = [KEY_CODES[key] for key in keys]
        strokes = itertools.product(codes, ("keyDown", "keyUp"))
        self._perform("key", [{"type": kind, "value": code} for code, kind in strokes])

    def _perform(self, device, actions):
        source = {"type": device, "id": device, "actions": actions}
        self.send("input.performActions", context=self.context, actions=[source])


KEY_CODES = {
    "Tab": "\ue004",
    "Enter": "\ue007",
    "ArrowLeft": "\ue012",
    "ArrowUp": "\ue013",
    "ArrowRight": "\ue014",
    "ArrowDown": "\ue015",
}
FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "app.normandy.enabled": False,
    "browser.newtabpage.enabled": False,
    "dom.ipc.processPrelaunch.enabled": False,
    "ui.prefersReducedMotion": 1,
    "general.smoothScroll": False,
}


@contextmanager
def firefox(program, theme, folder):
    from websockets.sync.client import connect

    scheme = {"layout.css.prefers-color-scheme.content-override": ["dark", "light"].index(theme)}
    preferences = (FIREFOX_PREFERENCES | scheme).items()
    lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});" for name, value in preferences]
    (folder / "user.js").write_text("\n".join(lines))

    command = [program, "--headless", "--profile", folder, "--remote-debugging-port", "0"]
    # Without this variable, Firefox ignores the preference that turns off its remote settings.
    environment = os.environ | {"HOME": str(folder), "MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            addresses = (re.search(r"ws://\S+", line) for line in process.stderr)
            address = next(filter(None, addresses))[0]
            with connect(f"{address}/session", proxy=None, max_size=None) as socket:
                yield Firefox(socket)
        finally:
            process.kill()
