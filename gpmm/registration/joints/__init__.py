"""Bent joints: a rigid motion for each bone, blended into one mapping, after which the soft tissue is fitted as usual.

| Step | Files |
|---|---|
| Decide whether to move bones one by one | `choice.py` with `check.py`, and `prior.py` for the bones of a prior |
| Score a rigid motion, and search for one bone's | `cells.py`, `rigid.py`, `search.py` |
| Place all bones, and give each voxel its body | `skeleton.py`, `placing.py` |
| Blend the motions into splines without folds | `flow.py`, `blend.py`, `relaxation.py` |
| Straighten the moving scan, and compose the result | `bend.py` |

A bone is a segment. A body is all that has one motion: several bones, or a part of a segment that joins several.
"""
