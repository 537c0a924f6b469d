"""What both modules' panels are made of. Only this package needs the desktop application's `qt` and `slicer.app`."""
