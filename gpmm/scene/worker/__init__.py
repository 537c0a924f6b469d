"""The process in which a job runs, so that Slicer's window stays free. Nothing here imports Slicer.

`process` is Slicer's end of it, `__main__` is the worker's end, and `exchange` is how the two talk.
"""
