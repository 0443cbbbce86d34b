"""The status page in Chromium."""

from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

from testkit.programs import require
from testkit.serving import eventually

# The page then reads its figures ten times a second, and no test waits long for the next reading.
QUICK_TIMERS = "const slow = setTimeout; window.setTimeout = (action, delay) => slow(action, Math.min(delay, 100))"


def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = require("chromium")
    # Chromium's sandbox does not start as root, which is how containers run the tests.
    for argument in ("--headless", "--no-sandbox", "--disable-dev-shm-usage", "--disable-background-networking"):
        options.add_argument(argument)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    driver = webdriver.Chrome(options, webdriver.ChromeService(require("chromedriver")))
    driver.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", {"source": QUICK_TIMERS})
    return driver


class Page:
    def __init__(self, browser):
        self.browser = browser

    def open(self, proxy, token="token", width=1240):
        screen = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        self.browser.get(f"{proxy.url}/admin")
        self.browser.get_log("browser")
        self.enter(token)

    def enter(self, token):
        self.browser.find_element(By.ID, "token").send_keys(f"{token}\n")

    def click(self, selector):
        self.browser.find_element(By.CSS_SELECTOR, selector).click()

    def choose(self, selector, text):
        self.wait(f"{selector} option", text)
        Select(self.browser.find_element(By.CSS_SELECTOR, selector)).select_by_visible_text(text)

    def visible_text(self):
        return self.browser.execute_script("return document.body.innerText")

    def texts(self, selector):
        """Returns the texts of the matching elements, read in one step because the page redraws itself."""
        script = "return [...document.querySelectorAll(arguments[0])].map((node) => node.textContent)"
        return self.browser.execute_script(script, selector)

    def text(self, selector):
        return "\n".join(self.texts(selector))

    def wait(self, selector, text):
        try:
            eventually(lambda: text in self.text(selector), 30)
        except AssertionError:
            raise AssertionError(f"{selector} shows {self.text(selector)!r}, without {text!r}") from None

    def gain(self, selector):
        """The number in "1,200 fewer" or "3.5 s less". It is negative for "more"."""
        words = self.text(selector).split()
        scale = 0.001 if "ms" in words else 1
        return float(words[0].replace(",", "")) * scale * (-1 if words[-1] == "more" else 1)
