dist_doc_DATA = \
	CHANGELOG.md README.md docs/api.md docs/architecture.md docs/buckets.md \
	docs/checkpoints.md docs/conventions.md docs/debugging.md docs/editing.md docs/files.md \
	docs/formats.md docs/functions.md docs/gpu.md docs/gradients.md docs/grids.md docs/jobs.md \
	docs/json.md docs/labelled.md docs/limits.md docs/media.md docs/models.md docs/modules.md \
	docs/notebooks.md docs/operators.md docs/optimiser.md docs/plots.md docs/pretrained.md \
	docs/python.md docs/quantising.md docs/reference.md docs/selecting.md docs/series.md \
	docs/shell.md docs/speed.md docs/storage.md docs/tables.md docs/tensors.md \
	docs/training.md docs/xarray.md
dist_doc_DATA += docs/installing.md
EXTRA_DIST += docs/operators.lua docs/reference.lua
dist_doc_DATA += docs/tutorial.md
EXTRA_DIST += docs/pictures.lua
picturesdir = $(docdir)/pictures
dist_pictures_DATA = docs/pictures/maps.png docs/pictures/model.png
dist_doc_DATA += docs/over.md
