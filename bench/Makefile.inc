EXTRA_DIST += \
	bench/across.py bench/arrays.py bench/busy.py bench/decoder.lua bench/decoders.py \
	bench/decoding.py bench/engines.py bench/files.py bench/functions.py bench/gpu.lua \
	bench/gpu_models.lua bench/gpu_peers.py bench/inspecting.py bench/kinds.py bench/labelled.py bench/main.py \
	bench/models.py bench/pretrained.py bench/process.py bench/prompt.py bench/remote.py \
	bench/shapes.py bench/shrinking.py bench/timer.lua bench/timing.py bench/training.py \
	bench/zoo.py
EXTRA_DIST += bench/binding.py
EXTRA_DIST += bench/scenes.py
