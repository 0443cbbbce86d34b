"""The status page in Chromium."""

from selenium import webdriver
from selenium.webdriver.common.action_chains import ActionChains
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

from testkit.programs import require

# Chromium's sandbox does not start as root, which is how containers run the tests.
FLAGS = ("--headless", "--no-sandbox", "--disable-dev-shm-usage", "--disable-background-networking", "--disable-gpu")
# A link that differs only in its fragment needs no new load of the page.
PREPARE = "if (location.pathname === '/admin/') history.replaceState(null, '', arguments[0]); return innerWidth"
WAIT = """const [selector, text, done] = arguments;
const end = (found) => (observer.disconnect(), clearTimeout(timer), done(found));
const hasText = (node) => node.textContent.includes(text);
const check = () => [...document.querySelectorAll(selector)].some(hasText) && end(true);
const observer = new MutationObserver(check);
const timer = setTimeout(end, 25000, false);
observer.observe(document, { subtree: true, childList: true, characterData: true, attributes: true });
check();"""


def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = require("chromium")
    for argument in FLAGS:
        options.add_argument(argument)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    return webdriver.Chrome(options, webdriver.ChromeService(require("chromedriver")))


class Page:
    def __init__(self, browser):
        self.browser = browser

    def open(self, proxy, token="token", width=900, refresh=0.1):
        """Follows the link that has the token, and waits for the first reading or for a refusal."""
        if self.run(PREPARE, f"?refresh={refresh}") != width:
            self.resize(width)
        self.browser.get_log("browser")
        self.browser.get(f"{proxy.url}/admin/?refresh={refresh}#token={token}")
        self.wait("#verdict:not(:empty), #refusal:not(:empty)", "")

    def look(self, proxy, **options):
        """Opens it for one reading. It reads again only after an action."""
        self.open(proxy, refresh=60, **options)

    def lock(self):
        self.run("document.querySelector('#lock')?.click()")

    def resize(self, width, height=600):
        screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)

    def find(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def click(self, selector):
        self.find(selector).click()

    def press(self, *keys):
        ActionChains(self.browser, duration=0).send_keys(*keys).perform()

    def choose(self, selector, text):
        self.wait(f"{selector} option", text)
        Select(self.find(selector)).select_by_visible_text(text)

    def run(self, script, *arguments):
        return self.browser.execute_script(script, *arguments)

    def visible_text(self):
        return self.run("return document.body.innerText")

    def texts(self, selector):
        """Returns the texts of the matching elements, read in one step because the page redraws itself."""
        return self.run("return [...document.querySelectorAll(arguments[0])].map((node) => node.textContent)", selector)

    def text(self, selector):
        return "\n".join(self.texts(selector))

    def wait(self, selector, text):
        if not self.browser.execute_async_script(WAIT, selector, text):
            raise AssertionError(f"{selector} shows {self.text(selector)!r}, without {text!r}")

    def gain(self, selector):
        """The number in "1,200 fewer" or "3.5 s less". It is negative for "more"."""
        words = self.text(selector).split()
        scale = 0.001 if "ms" in words else 1
        return float(words[0].replace(",", "")) * scale * (-1 if words[-1] == "more" else 1)
