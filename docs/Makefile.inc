dist_doc_DATA = README.md docs/architecture.md docs/debugging.md docs/files.md docs/functions.md docs/gpu.md docs/models.md docs/modules.md \
	docs/checkpoints.md docs/conventions.md \
	docs/api.md docs/jobs.md docs/labelled.md \
	docs/selecting.md \
	docs/notebooks.md docs/plots.md docs/limits.md docs/python.md docs/reference.md docs/operators.md docs/optimiser.md docs/shell.md docs/speed.md docs/tensors.md
dist_doc_DATA += docs/editing.md docs/quantising.md
dist_doc_DATA += docs/json.md docs/media.md
dist_doc_DATA += CHANGELOG.md docs/storage.md docs/tables.md
dist_doc_DATA += docs/grids.md docs/series.md docs/xarray.md
EXTRA_DIST += docs/operators.lua docs/reference.lua
dist_doc_DATA += docs/buckets.md docs/formats.md
dist_doc_DATA += docs/formats.md
dist_doc_DATA += docs/pretrained.md
dist_doc_DATA += docs/gradients.md docs/training.md
