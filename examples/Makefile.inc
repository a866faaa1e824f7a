examplesdir = $(docdir)/examples
dist_examples_DATA = examples/digits.h5 examples/digits.onnx examples/make_digits.py \
	examples/tour.lua
