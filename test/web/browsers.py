"""Chromium and Firefox as they are installed, under Selenium, each with a microphone that says what a test gives it."""

import base64
import contextlib
import json
import os
import shutil
import subprocess
import time

import numpy as np
import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

from helpers import write_wav

PHONE = (390, 664)
PATIENCE_SECONDS = 120
# What the page gives to be scored and played is kept for the tests.
LISTEN_IN = """
const [post, start] = [Worker.prototype.postMessage, AudioBufferSourceNode.prototype.start];
Worker.prototype.postMessage = function (message, ports) {
    if (message.name === "assess") window.clip = message.args[0];
    post.call(this, message, ports);
};
AudioBufferSourceNode.prototype.start = function (when, from, seconds) {
    window.played = { samples: this.buffer.getChannelData(0).slice(), from, seconds };
    start.call(this, when, from, seconds);
};"""
DISPLAYED = "[...document.querySelectorAll(argument[0])].filter((element) => element.checkVisibility())"
AS_BASE64 = """(samples) => new Promise((resolve) => {
    const reader = Object.assign(new FileReader(), { onload: () => resolve(reader.result.split(",")[1]) });
    reader.readAsDataURL(new Blob([samples]));
})"""


def require(*names):
    """The path of a program, by any of its names."""
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        (pytest.fail if "CI" in os.environ else pytest.skip)(f"{names[0]} is not installed")
    return path


def wait_for(get, is_ready=bool):
    started = time.monotonic()
    while not is_ready(value := get()):
        waited = time.monotonic() - started
        assert waited < PATIENCE_SECONDS, f"gave up waiting, at {value!r}"
        time.sleep(min(0.05 + waited / 4, 1))
    return value


class Page:
    """The microphone says the file ``voice``, once ``speak`` is called."""

    def __init__(self, driver, voice, speak=lambda: None):
        self.driver, self.voice, self.speak, self.errors = driver, voice, speak, []
        driver.set_script_timeout(PATIENCE_SECONDS)
        driver.script.add_javascript_error_handler(self.errors.append)

    def resize(self, width, height):
        size = {"width": width, "height": height}
        self.driver.browsing_context.set_viewport(context=self.driver.current_window_handle, viewport=size)

    def open(self, url):
        self.driver.get(url)
        self.wait_until_loaded()

    def wait_until_loaded(self):
        self.wait("document.querySelector('#tutor:not([hidden])') !== null")
        self.driver.execute_script(LISTEN_IN)

    @contextlib.contextmanager
    def new_tab(self):
        first = self.driver.current_window_handle
        self.driver.switch_to.new_window("tab")
        try:
            yield
        finally:
            self.driver.close()
            self.driver.switch_to.window(first)

    @contextlib.contextmanager
    def requests(self):
        """The addresses that the browser asks for meanwhile."""
        urls, network = [], self.driver.network
        handler = network.add_event_handler("before_request", lambda event: urls.append(event["request"]["url"]))
        try:
            yield urls
        finally:
            network.remove_event_handler("before_request", handler)

    def evaluate(self, expression, argument=None):
        """The expression may use ``await`` and ``argument``."""
        return self.driver.execute_script(f"return (async (argument) => ({expression}))(arguments[0])", argument)

    def samples(self, expression, argument=None):
        """By WebDriver BiDi, since Firefox gives what ``evaluate`` imports a global object of its own."""
        function = f"async (json) => {{ const argument = JSON.parse(json); return ({AS_BASE64})({expression}); }}"
        encoded = self.driver.script.execute(function, json.dumps(argument))["value"]
        return np.frombuffer(base64.b64decode(encoded), np.float32)

    def wait(self, expression):
        return wait_for(lambda: self.evaluate(expression))

    def find(self, selector, label=""):
        """The first that is displayed and has the label in its text."""
        search = f"{DISPLAYED}.find((element) => element.textContent.includes(argument[1]))"
        return wait_for(lambda: self.evaluate(search, [selector, label]))

    def click(self, selector, label=""):
        element = self.find(selector, label)
        self.evaluate("argument.scrollIntoView({ block: 'center' })", element)  # as a user would, clear of the buttons
        element.click()

    def texts(self, selector):
        return self.evaluate(f"{DISPLAYED}.map((element) => element.textContent)", [selector])

    def expect(self, selector, expected):
        """Waits for a list of texts, or for some words in one of them."""
        if isinstance(expected, list):
            wait_for(lambda: self.texts(selector), expected.__eq__)
        else:
            wait_for(lambda: self.texts(selector), lambda texts: any(expected in text for text in texts))

    def is_in_view(self, element):
        """True if its top and its bottom are on the screen, with nothing over them."""
        hits = "[box.top + 2, box.bottom - 2].map((y) => document.elementFromPoint(box.left + box.width / 2, y))"
        found = f"((box) => {hits})(argument.getBoundingClientRect())"
        return self.evaluate(f"{found}.every((hit) => argument.contains(hit))", element)

    def focused(self):
        return self.driver.switch_to.active_element

    def type(self, text):
        """Pastes it in place of the text, and waits until it is read."""
        self.driver.execute_script(
            """const field = document.getElementById("text");
            document.getElementById("text-note").textContent = "";
            field.value = arguments[0];
            field.dispatchEvent(new Event("input"));""",
            text,
        )
        self.wait("document.getElementById('text-note').textContent")

    def choose_file(self, path):
        self.evaluate("performance.clearMeasures()")
        self.driver.find_element(By.ID, "file").send_keys(str(path))

    def result(self):
        return self.wait("performance.getEntriesByName('score').at(-1)?.detail")

    def upload(self, text, path):
        self.type(text)
        self.choose_file(path)
        return self.result()

    def set_microphone(self, permission):
        origin = self.evaluate("location.origin")
        self.driver.permissions.set_permission(descriptor="microphone", state=permission, origin=origin)

    def record(self, samples, rate):
        """Presses Record by keyboard, and returns when the samples have been said. The recording goes on."""
        write_wav(self.voice, samples, rate)
        if self.driver.name != "firefox":  # which has no command for it, and is started with leave to listen
            self.set_microphone("granted")
        self.evaluate("performance.clearMeasures()")
        self.find("#record").send_keys(webdriver.Keys.ENTER)
        self.expect("#record", ["Stop"])
        self.speak()
        clock = "parseFloat(document.getElementById('clock').textContent)"
        self.wait(f"{clock} > {max(len(samples) / rate, self.evaluate(clock) + 0.5)}")  # the end is still on its way


@contextlib.contextmanager
def chromium(folder):
    options, voice = webdriver.ChromeOptions(), folder / "voice.wav"
    options.binary_location, options.enable_bidi = require("chromium"), True
    for flag in ("headless", "no-sandbox", "disable-gpu", "disable-dev-shm-usage", "use-fake-device-for-media-stream"):
        options.add_argument(f"--{flag}")
    options.add_argument(f"--use-file-for-fake-audio-capture={voice}%noloop")
    with webdriver.Chrome(options, webdriver.ChromeService(require("chromedriver"))) as driver:
        yield Page(driver, voice)


@contextlib.contextmanager
def firefox(folder):
    options, voice = webdriver.FirefoxOptions(), folder / "voice.wav"
    options.binary_location, options.enable_bidi = require("firefox-esr", "firefox"), True
    options.add_argument("-headless")
    options.set_preference("media.navigator.permission.disabled", True)
    geckodriver, paplay = require("geckodriver"), require("paplay")
    with (
        sound_server(folder) as env,
        webdriver.Firefox(options, webdriver.FirefoxService(geckodriver, env=env)) as driver,
    ):
        yield Page(driver, voice, lambda: subprocess.run([paplay, voice], env=env, check=True))


@contextlib.contextmanager
def sound_server(folder):
    """Gives the environment for a PulseAudio of our own, whose microphone hears what is played.

    Firefox runs no audio without a sound device, and its fake microphone only beeps.
    """
    socket = folder / "pulse.socket"
    modules = [
        f"module-native-protocol-unix socket={socket} auth-anonymous=1",
        "module-null-sink sink_name=speaker rate=48000 norewinds=1",
        "module-remap-source source_name=microphone master=speaker.monitor",
    ]
    command = [require("pulseaudio"), "-n", "--exit-idle-time=-1", "--use-pid-file=no", "--realtime=no"]
    command += ["--high-priority=no", "--log-level=error", *(f"--load={module}" for module in modules)]
    with subprocess.Popen(command, env={"HOME": str(folder), "XDG_RUNTIME_DIR": str(folder)}) as server:
        try:
            wait_for(socket.exists)
            yield os.environ | {"PULSE_SERVER": f"unix:{socket}"}
        finally:
            server.terminate()


BROWSERS = {"chromium": chromium, "firefox": firefox}
# For slow tests of the page's own logic, in which the browser has no say, and for what Firefox's driver cannot do.
chromium_only = pytest.mark.parametrize("loaded_page", ["chromium"], indirect=True)
