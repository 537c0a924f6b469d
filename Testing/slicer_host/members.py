"""Every Qt, CTK and Slicer widget member that the modules may use. The host refuses all others.

Add one only after finding it in the headers of Slicer 5.10 and 5.12, of their CTK, or in PythonQt's wrappers. On ctk
and qMRML classes, PythonQt shows only properties, signals, slots and Q_INVOKABLE methods.
"""

from typing import NamedTuple


class Members(NamedTuple):
    base: str | None = None
    properties: str = ""
    methods: str = ""
    signals: str = ""


CLASSES = {
    "QObject": Members(None, "objectName", "children className connect"),
    "QTimer": Members("QObject", "", "setInterval setSingleShot start stop", "timeout()"),
    "QSettings": Members("QObject", "", "contains setValue value"),
    "QFile": Members("QObject", "", "exists open"),
    "QUiLoader": Members("QObject", "", "load"),
    "QLayout": Members("QObject", "", "addWidget setContentsMargins"),
    "QFormLayout": Members("QLayout", "fieldGrowthPolicy"),
    "QBoxLayout": Members("QLayout", "", "addLayout addStretch"),
    "QHBoxLayout": Members("QBoxLayout"),
    "QVBoxLayout": Members("QBoxLayout"),
    "QWidget": Members(
        "QObject",
        "enabled maximumHeight maximumWidth minimumWidth sizeHint styleSheet toolTip visible",
        "clearFocus layout setMinimumSize setSizePolicy",
    ),
    "QTabWidget": Members("QWidget", "", "addTab tabBar"),
    "QScrollArea": Members("QWidget", "frameShape widgetResizable", "setWidget"),
    "QLabel": Members("QWidget", "text textFormat wordWrap"),
    "QLineEdit": Members("QWidget", "placeholderText text"),
    "QProgressBar": Members("QWidget", "value"),
    "QAbstractButton": Members("QWidget", "checked text", "click", "clicked() toggled(bool)"),
    "QPushButton": Members("QAbstractButton"),
    "QCheckBox": Members("QAbstractButton"),
    "QAbstractSpinBox": Members("QWidget", "keyboardTracking specialValueText"),
    "QSpinBox": Members("QAbstractSpinBox", "maximum minimum value", "", "valueChanged(int)"),
    "QDoubleSpinBox": Members(
        "QAbstractSpinBox", "decimals maximum minimum singleStep suffix value", "", "valueChanged(double)"
    ),
    "QComboBox": Members(
        "QWidget",
        "currentIndex minimumContentsLength sizeAdjustPolicy",
        "addItems clear",
        "activated(int) currentIndexChanged(int)",
    ),
    "QListWidget": Members(
        "QWidget", "currentRow horizontalScrollBarPolicy", "addItems clear", "currentRowChanged(int)"
    ),
    "ctkCollapsibleButton": Members("QAbstractButton", "collapsed"),
    "ctkSliderWidget": Members(
        "QWidget", "decimals maximum minimum pageStep singleStep value", "", "valueChanged(double)"
    ),
    "qMRMLNodeComboBox": Members(
        "QWidget",
        "addEnabled nodeTypes noneDisplay noneEnabled removeEnabled renameEnabled showChildNodeTypes",
        "addAttribute currentNode setCurrentNode setMRMLScene",
        "currentNodeChanged(vtkMRMLNode*)",
    ),
    "qMRMLCheckableNodeComboBox": Members(
        "qMRMLNodeComboBox", "", "checkedNodes setCheckState", "checkedNodesChanged()"
    ),
}


def members(name, kind):
    """The properties, methods or signals of a class, with those that it inherits."""
    own = CLASSES[name]
    return set(getattr(own, kind).split()) | (members(own.base, kind) if own.base else set())
