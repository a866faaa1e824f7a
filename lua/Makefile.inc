noinst_LTLIBRARIES += libbind.la
libbind_la_SOURCES = \
	lua/bind/arguments.c lua/bind/bind.h lua/bind/blob.c lua/bind/box.c lua/bind/canvas.c \
	lua/bind/chunks.c lua/bind/compile.c lua/bind/compute.c lua/bind/create.c lua/bind/csv.c \
	lua/bind/digest.c lua/bind/elements.c lua/bind/folders.c lua/bind/formats.c lua/bind/gpu.c \
	lua/bind/handle.c lua/bind/helper.c lua/bind/hdf5.c lua/bind/index.c lua/bind/interrupt.c lua/bind/io.c \
	lua/bind/io.h lua/bind/json.c lua/bind/json.h lua/bind/json_table.c lua/bind/json_write.c \
	lua/bind/labelled.c lua/bind/layers.c lua/bind/lease.c lua/bind/library.c \
	lua/bind/library.h lua/bind/literal.c lua/bind/log.c lua/bind/method.c lua/bind/model.c \
	lua/bind/model.h lua/bind/model_infer.c lua/bind/model_plan.c lua/bind/model_run.c \
	lua/bind/model_step.c lua/bind/model_wire.c lua/bind/ops.c lua/bind/raise.c \
	lua/bind/ranks.c lua/bind/recode.c lua/bind/shape.c lua/bind/signature.c \
	lua/bind/snapshot.c lua/bind/store.c lua/bind/system.c lua/bind/tasks.c \
	lua/bind/terminal.c lua/bind/trace.c lua/bind/transaction.c lua/bind/tuple.c \
	lua/bind/unicode.c
nodist_libbind_la_SOURCES = generated/library_chunks.c

library_lua = \
	io/formats/csv/columns.lua \
	io/formats/csv/delimiter.lua \
	io/formats/csv/footer.lua \
	io/formats/csv/header.lua \
	io/formats/csv/layout.lua \
	io/formats/csv/options.lua \
	io/formats/csv/quoting.lua \
	io/formats/csv/read.lua \
	io/formats/csv/sample.lua \
	io/formats/csv/text.lua \
	io/formats/csv/units.lua \
	io/formats/csv/write.lua \
	io/formats/cursor.lua \
	io/formats/foreign.lua \
	io/formats/formats.lua \
	io/formats/gguf/header.lua \
	io/formats/gguf/read.lua \
	io/formats/grib/cubes.lua \
	io/formats/grib/grids.lua \
	io/formats/grib/keys.lua \
	io/formats/grib/messages.lua \
	io/formats/grib/read.lua \
	io/formats/grib/values.lua \
	io/formats/gzip.lua \
	io/formats/hdf5/read.lua \
	io/formats/hdf5/write.lua \
	io/formats/helper.lua \
	io/formats/json/attributes.lua \
	io/formats/json/columns.lua \
	io/formats/json/forms.lua \
	io/formats/json/read.lua \
	io/formats/json/write.lua \
	io/formats/media/image.lua \
	io/formats/media/image_orientation.lua \
	io/formats/media/sound.lua \
	io/formats/media/sound_headers.lua \
	io/formats/media/sound_streams.lua \
	io/formats/netcdf3/read.lua \
	io/formats/netcdf3/write.lua \
	io/formats/netcdf_names.lua \
	io/formats/numpy/npy.lua \
	io/formats/numpy/npz.lua \
	io/formats/onnx/tensorproto.lua \
	io/formats/safetensors/index.lua \
	io/formats/safetensors/safetensors.lua \
	io/formats/sibling.lua \
	io/formats/torch/pickle.lua \
	io/formats/torch/read.lua \
	io/formats/torch/tensors.lua \
	io/formats/torch/tree.lua \
	io/formats/zarr/chunks.lua \
	io/formats/zarr/codecs.lua \
	io/formats/zarr/filters.lua \
	io/formats/zarr/folder.lua \
	io/formats/zarr/keys.lua \
	io/formats/zarr/metadata.lua \
	io/formats/zarr/read.lua \
	io/formats/zarr/summaries.lua \
	io/formats/zarr/write.lua \
	lua/tshell/base/base64.lua \
	lua/tshell/base/deprecated.lua \
	lua/tshell/base/fixed.lua \
	lua/tshell/base/json.lua \
	lua/tshell/base/kinds.lua \
	lua/tshell/base/methods.lua \
	lua/tshell/base/registry.lua \
	lua/tshell/base/system.lua \
	lua/tshell/base/text.lua \
	lua/tshell/base/url.lua \
	lua/tshell/dataset/ahead.lua \
	lua/tshell/dataset/array.lua \
	lua/tshell/dataset/attributes.lua \
	lua/tshell/dataset/build.lua \
	lua/tshell/dataset/cf/characters.lua \
	lua/tshell/dataset/cf/decode.lua \
	lua/tshell/dataset/cf/encode.lua \
	lua/tshell/dataset/cf/integers.lua \
	lua/tshell/dataset/cf/overrides.lua \
	lua/tshell/dataset/cf/pack.lua \
	lua/tshell/dataset/cf/packing.lua \
	lua/tshell/dataset/cf/ranges.lua \
	lua/tshell/dataset/cf/references.lua \
	lua/tshell/dataset/cf/spans.lua \
	lua/tshell/dataset/cf/times.lua \
	lua/tshell/dataset/cf/unpack.lua \
	lua/tshell/dataset/change.lua \
	lua/tshell/dataset/companions.lua \
	lua/tshell/dataset/dataset.lua \
	lua/tshell/dataset/destination.lua \
	lua/tshell/dataset/diff.lua \
	lua/tshell/dataset/durations.lua \
	lua/tshell/dataset/elements.lua \
	lua/tshell/dataset/engines.lua \
	lua/tshell/dataset/join.lua \
	lua/tshell/dataset/join_meaning.lua \
	lua/tshell/dataset/join_parts.lua \
	lua/tshell/dataset/lazy.lua \
	lua/tshell/dataset/node.lua \
	lua/tshell/dataset/open.lua \
	lua/tshell/dataset/output.lua \
	lua/tshell/dataset/plan.lua \
	lua/tshell/dataset/rounding.lua \
	lua/tshell/dataset/save.lua \
	lua/tshell/dataset/show.lua \
	lua/tshell/dataset/source.lua \
	lua/tshell/dataset/units.lua \
	lua/tshell/dataset/variable.lua \
	lua/tshell/gpu/decorators.lua \
	lua/tshell/gpu/kernel.lua \
	lua/tshell/gpu/signature.lua \
	lua/tshell/gpu/status.lua \
	lua/tshell/init.lua \
	lua/tshell/jobs/bytecode.lua \
	lua/tshell/jobs/digest.lua \
	lua/tshell/jobs/dist.lua \
	lua/tshell/jobs/format_1.lua \
	lua/tshell/jobs/identity.lua \
	lua/tshell/jobs/logging.lua \
	lua/tshell/jobs/map.lua \
	lua/tshell/jobs/outside.lua \
	lua/tshell/jobs/parcel.lua \
	lua/tshell/jobs/parts.lua \
	lua/tshell/jobs/progress.lua \
	lua/tshell/jobs/resume.lua \
	lua/tshell/jobs/runner.lua \
	lua/tshell/jobs/walk.lua \
	lua/tshell/labelled/align.lua \
	lua/tshell/labelled/arranging.lua \
	lua/tshell/labelled/batches.lua \
	lua/tshell/labelled/bins.lua \
	lua/tshell/labelled/cells.lua \
	lua/tshell/labelled/circular.lua \
	lua/tshell/labelled/coarsen.lua \
	lua/tshell/labelled/combine.lua \
	lua/tshell/labelled/compute.lua \
	lua/tshell/labelled/convert.lua \
	lua/tshell/labelled/exact.lua \
	lua/tshell/labelled/fold.lua \
	lua/tshell/labelled/forward.lua \
	lua/tshell/labelled/frame.lua \
	lua/tshell/labelled/gather.lua \
	lua/tshell/labelled/groups.lua \
	lua/tshell/labelled/joining.lua \
	lua/tshell/labelled/labels.lua \
	lua/tshell/labelled/meaning.lua \
	lua/tshell/labelled/methods.lua \
	lua/tshell/labelled/operations.lua \
	lua/tshell/labelled/reduce.lua \
	lua/tshell/labelled/select.lua \
	lua/tshell/labelled/sorting.lua \
	lua/tshell/labelled/statistics.lua \
	lua/tshell/labelled/subscripts.lua \
	lua/tshell/labelled/tally.lua \
	lua/tshell/labelled/times.lua \
	lua/tshell/labelled/tree.lua \
	lua/tshell/labelled/units.lua \
	lua/tshell/labelled/windows.lua \
	lua/tshell/nn/attention.lua \
	lua/tshell/nn/cache.lua \
	lua/tshell/nn/class.lua \
	lua/tshell/nn/common.lua \
	lua/tshell/nn/containers.lua \
	lua/tshell/nn/convolution.lua \
	lua/tshell/nn/layers.lua \
	lua/tshell/nn/module.lua \
	lua/tshell/nn/recurrent.lua \
	lua/tshell/nn/show.lua \
	lua/tshell/nn/state.lua \
	lua/tshell/nn/tree.lua \
	lua/tshell/nn/weights.lua \
	lua/tshell/onnx/angles.lua \
	lua/tshell/onnx/calls.lua \
	lua/tshell/onnx/cases.lua \
	lua/tshell/onnx/debug/compare.lua \
	lua/tshell/onnx/debug/debugger.lua \
	lua/tshell/onnx/debug/halves.lua \
	lua/tshell/onnx/debug/hooks.lua \
	lua/tshell/onnx/debug/nonfinite.lua \
	lua/tshell/onnx/debug/profile.lua \
	lua/tshell/onnx/debug/ranges.lua \
	lua/tshell/onnx/debug/stop.lua \
	lua/tshell/onnx/debug/walk.lua \
	lua/tshell/onnx/example.lua \
	lua/tshell/onnx/frozen.lua \
	lua/tshell/onnx/graph.lua \
	lua/tshell/onnx/helpers.lua \
	lua/tshell/onnx/judge.lua \
	lua/tshell/onnx/look/diff.lua \
	lua/tshell/onnx/look/find.lua \
	lua/tshell/onnx/look/graphs.lua \
	lua/tshell/onnx/look/nearest.lua \
	lua/tshell/onnx/look/shapes.lua \
	lua/tshell/onnx/look/summary.lua \
	lua/tshell/onnx/model.lua \
	lua/tshell/onnx/naming.lua \
	lua/tshell/onnx/pairs.lua \
	lua/tshell/onnx/private.lua \
	lua/tshell/onnx/registry.lua \
	lua/tshell/onnx/rows.lua \
	lua/tshell/onnx/runner.lua \
	lua/tshell/onnx/show.lua \
	lua/tshell/onnx/stateful.lua \
	lua/tshell/onnx/tools.lua \
	lua/tshell/onnx/trace.lua \
	lua/tshell/onnx/values.lua \
	lua/tshell/onnx/weights.lua \
	lua/tshell/onnx/write/change.lua \
	lua/tshell/onnx/write/extract.lua \
	lua/tshell/onnx/write/float16.lua \
	lua/tshell/onnx/write/index_rules.lua \
	lua/tshell/onnx/write/map_rules.lua \
	lua/tshell/onnx/write/proto.lua \
	lua/tshell/onnx/write/record.lua \
	lua/tshell/onnx/write/reproducer.lua \
	lua/tshell/onnx/write/rules.lua \
	lua/tshell/onnx/write/save.lua \
	lua/tshell/onnx/write/types.lua \
	lua/tshell/onnx/write/wire.lua \
	lua/tshell/plot/axis.lua \
	lua/tshell/plot/blocks.lua \
	lua/tshell/plot/charts.lua \
	lua/tshell/plot/draw.lua \
	lua/tshell/plot/figure.lua \
	lua/tshell/plot/images.lua \
	lua/tshell/plot/orientation.lua \
	lua/tshell/plot/raster.lua \
	lua/tshell/plot/series.lua \
	lua/tshell/plot/sources.lua \
	lua/tshell/plot/terminal.lua \
	lua/tshell/plot/wrap.lua \
	lua/tshell/pretrained/generate/beams.lua \
	lua/tshell/pretrained/generate/decoder.lua \
	lua/tshell/pretrained/generate/generate.lua \
	lua/tshell/pretrained/generate/groups.lua \
	lua/tshell/pretrained/generate/prompts.lua \
	lua/tshell/pretrained/generate/sample.lua \
	lua/tshell/pretrained/template/budget.lua \
	lua/tshell/pretrained/template/evaluate.lua \
	lua/tshell/pretrained/template/filters.lua \
	lua/tshell/pretrained/template/lexer.lua \
	lua/tshell/pretrained/template/methods.lua \
	lua/tshell/pretrained/template/operators.lua \
	lua/tshell/pretrained/template/parser.lua \
	lua/tshell/pretrained/template/template.lua \
	lua/tshell/pretrained/template/values.lua \
	lua/tshell/pretrained/template/writing.lua \
	lua/tshell/pretrained/tokenizer/added.lua \
	lua/tshell/pretrained/tokenizer/bpe.lua \
	lua/tshell/pretrained/tokenizer/decoders.lua \
	lua/tshell/pretrained/tokenizer/models.lua \
	lua/tshell/pretrained/tokenizer/normalizers.lua \
	lua/tshell/pretrained/tokenizer/padding.lua \
	lua/tshell/pretrained/tokenizer/parts.lua \
	lua/tshell/pretrained/tokenizer/patterns.lua \
	lua/tshell/pretrained/tokenizer/splitters.lua \
	lua/tshell/pretrained/tokenizer/templates.lua \
	lua/tshell/pretrained/tokenizer/tokenizer.lua \
	lua/tshell/show/display.lua \
	lua/tshell/show/elements.lua \
	lua/tshell/show/help.lua \
	lua/tshell/show/records.lua \
	lua/tshell/show/summary.lua \
	lua/tshell/show/tensor.lua \
	lua/tshell/show/value.lua \
	lua/tshell/tensor/common.lua \
	lua/tshell/tensor/compile.lua \
	lua/tshell/tensor/convert.lua \
	lua/tshell/tensor/create.lua \
	lua/tshell/tensor/elementwise.lua \
	lua/tshell/tensor/fft.lua \
	lua/tshell/tensor/gather.lua \
	lua/tshell/tensor/histogram.lua \
	lua/tshell/tensor/join.lua \
	lua/tshell/tensor/layers.lua \
	lua/tshell/tensor/linalg.lua \
	lua/tshell/tensor/moments.lua \
	lua/tshell/tensor/names.lua \
	lua/tshell/tensor/norm.lua \
	lua/tshell/tensor/products.lua \
	lua/tshell/tensor/quantile.lua \
	lua/tshell/tensor/random.lua \
	lua/tshell/tensor/reduce.lua \
	lua/tshell/tensor/shape.lua \
	lua/tshell/tensor/sort.lua
EXTRA_DIST += lua/embed.lua $(library_lua)
CLEANFILES += generated/library_chunks.c

EMBED = $(LUA) $(srcdir)/lua/embed.lua
generated/library_chunks.c: lua/embed.lua $(library_lua)
	$(AM_V_GEN)$(MKDIR_P) generated && $(EMBED) $@ tsl_library_chunks $(srcdir) $(library_lua)

# For `require "tshell"` in stock Lua, which supplies Lua itself.
luamoduledir = $(libdir)/lua/5.4
luamodule_LTLIBRARIES = tshell.la
tshell_la_SOURCES =
tshell_la_LDFLAGS = $(MODULE_LDFLAGS)
tshell_la_LIBADD = libbind.la libengine.la
