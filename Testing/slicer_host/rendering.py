"""Pictures of the views, through Slicer's own displayable managers, and of the panels. It needs EGL, not a screen."""

import slicer
import vtk
from PIL import Image, ImageQt
from vtkmodules.util.numpy_support import vtk_to_numpy

_SLICE_MANAGERS = ("ColorLegendDisplayableManager", "MarkupsDisplayableManager", "SegmentationsDisplayableManager2D")
_3D_MANAGERS = ("CameraDisplayableManager", "ModelDisplayableManager", "ColorLegendDisplayableManager")


class View:
    """Make it before the nodes that it is to show, as the application does."""

    def __init__(self, logics, name, size):
        self.window, self.renderer, self.interactor = (
            vtk.vtkRenderWindow(),
            vtk.vtkRenderer(),
            vtk.vtkGenericRenderWindowInteractor(),
        )
        self.window.SetOffScreenRendering(True)
        self.window.SetSize(size)
        self.window.SetMultiSamples(0)
        self.window.AddRenderer(self.renderer)
        self.window.SetInteractor(self.interactor)
        self.logic, self.size = logics.slice(name), size
        if self.logic is None:
            kind, managers = slicer.vtkMRMLThreeDViewDisplayableManagerFactory, _3D_MANAGERS
            node = logics.scene.GetSingletonNode(name, "vtkMRMLViewNode")
            self.renderer.SetBackground(0.45, 0.47, 0.74)
        else:
            kind, managers, node = (
                slicer.vtkMRMLSliceViewDisplayableManagerFactory,
                _SLICE_MANAGERS,
                self.logic.GetSliceNode(),
            )
            self.logic.ResizeSliceNode(*size)
            self.mapper, actor = vtk.vtkImageMapper(), vtk.vtkActor2D()
            self.mapper.SetColorWindow(255)
            self.mapper.SetColorLevel(127.5)
            actor.SetMapper(self.mapper)
            actor.GetProperty().SetDisplayLocationToBackground()
            self.renderer.AddViewProp(actor)
        factory = kind.GetInstance()
        factory.SetMRMLApplicationLogic(logics.application)
        for manager in managers:
            if not factory.IsDisplayableManagerRegistered(f"vtkMRML{manager}"):
                factory.RegisterDisplayableManager(f"vtkMRML{manager}")
        self.managers = factory.InstantiateDisplayableManagers(self.renderer)
        self.managers.SetMRMLDisplayableNode(node)

    def picture(self):
        if self.logic is None:
            self.renderer.ResetCameraClippingRange()
        else:
            self.mapper.SetInputConnection(self.logic.GetImageDataConnection())
        self.window.Render()
        grab = vtk.vtkWindowToImageFilter()
        grab.SetInput(self.window)
        grab.ReadFrontBufferOff()
        grab.Update()
        return Image.fromarray(
            vtk_to_numpy(grab.GetOutput().GetPointData().GetScalars()).reshape(*self.size[::-1], 3)[::-1]
        )


def panel_picture(user, opened, size):
    """The panel with only the sections of these classes unfolded."""
    for section in user.panel.sections[1:]:
        section.widget.collapsed = type(section).__name__ not in opened
    user.window.show()
    for _ in range(3):
        user.window.resize(*size)
        slicer.app.processEvents()
    return ImageQt.fromqpixmap(user.window.grab()).convert("RGB")


def side_by_side(pictures, gap=4):
    sheet = Image.new(
        "RGB", (sum(own.width + gap for own in pictures) - gap, max(own.height for own in pictures)), "#efefef"
    )
    for k, picture in enumerate(pictures):
        sheet.paste(picture, (sum(own.width + gap for own in pictures[:k]), 0))
    return sheet
