"""Other toolkits' loaders, with their own names, arguments and batches. See docs/migration.md.

The public modules are `deformable`, `fcis`, `dff`, `fgfa`, `mx_rcnn`, `simpledet`, `gluoncv` and
`torchvision`. Each only translates: its batches come from the same pipeline as `AnchorLoader`'s.
"""
