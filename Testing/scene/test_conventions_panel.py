"""Both modules keep Slicer's conventions and pass their self-tests, and the test host is as strict as it says."""

import pytest
from PySide6 import QtWidgets
from slicer_host import widgets
from slicer_host.user import User

pytestmark = pytest.mark.usefixtures("without_worker")


@pytest.mark.parametrize("name", ["GPMMRegistration", "GPMMModelBuilder"])
def test_conventions_and_the_self_test(app, name):
    user, module = User(name), app.modules[name]
    assert "not a medical device" in module.helpText
    user.panel.status.error("/a/path/without/spaces" * 20)
    size = user.window.sizeHint()  # Slicer's dock grows to this width.
    assert size.width() < 480 and size.height() < 400
    for page in user.window.findChildren(QtWidgets.QScrollArea):
        assert page.widget().minimumSizeHint().width() < 400
    for section in user.window.findChildren(widgets.ctkCollapsibleButton):  # CTK gives them too little height.
        assert not any(label.wordWrap() for label in section.findChildren(QtWidgets.QLabel))
    for section in user.panel.sections:
        for child, widget in vars(section.ui).items():
            if child[0].islower() and not child.startswith("qt_") and isinstance(widget.qt, QtWidgets.QWidget):
                assert widget.toolTip or widget.className() == "QLabel", child
    module.code[f"{name}Test"]().runTest()


def test_the_host_refuses_what_slicer_would_ignore_or_lack(app):
    ui = User("GPMMRegistration").panel.sections[0].ui
    with pytest.raises(AttributeError):
        ui.registerButton.enabeld = True
    with pytest.raises(AttributeError):
        ui.fixedVolume.setNoneEnabled(True)
    with pytest.raises(TypeError):
        ui.registerButton.text()
    with pytest.raises(ValueError, match="no signal"):
        ui.registerButton.connect("klicked()", print)
