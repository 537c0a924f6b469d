"""What a user of the test host and a user of the desktop application do in the same way."""


class Acting:
    """A subclass has a `panel`, can `reach` and `set` widgets by name, and can `settle` events and `wait` for jobs."""

    def choose(self, **values):
        self.set(**values)
        self.settle()

    def click(self, name):
        self.reach(name).click()

    def press(self, name):
        """Click, wait for any job, and return what the panel says."""
        self.click(name)
        return self.wait()

    def status(self):
        return f"{self.panel.status.message.text} {self.panel.status.warnings.text}".strip()
