-- The methods of a model for looking inside it and making others of it. Each loads its part when it is used.
local core = require("tshell.core")
local find = require("tshell.onnx.look.find")
local frozen = require("tshell.onnx.frozen")
local graphs = require("tshell.onnx.look.graphs")
local private = require("tshell.onnx.private")
local text = require("tshell.base.text")

---@class Model
local M = {}

local QUANTIZE_OPTIONS = text.sorted_keys(
  text.set_of("to calibration max_error metric max_drop keep method percentile block_size accuracy_level")
)

-- For tools that go through labelled data, and for taking samples from that.
local WALKING_OPTIONS = text.words("dims tile overlap pad batch fill")
local SAMPLING_OPTIONS = text.words("dims tile missing fill most_samples")

local function has_any(options, names)
  for _, name in ipairs(names) do
    if options[name] ~= nil then
      return true
    end
  end
  return false
end

-- Each tool is loaded when it is first used.
local function tool(m, module)
  private.own(m)
  return require(module)
end

--- The graph as text, folded by the scopes in its nodes' names to about a screenful, with shapes,
--- parameters and multiply-adds. No weights are read.
---@param options? table `scope`, one to open; `depth`; `all`, for every node; `sizes`, as for example inputs
---@return string
---@usage m:summary()
function M:summary(options)
  options = text.check_options(options, { "scope", "depth", "all", "sizes" })
  if options.all and options.depth then
    text.fail("depth has no effect with all, which shows every node")
  end
  return tool(self, "tshell.onnx.look.summary")(self, options)
end

--- The nodes, also inside subgraphs, that have a name, an operator or an output. A name may be a pattern
--- with `*` and `?`, or a Lua pattern with `^`, `$` or `%`. It also takes `{name, op, input, output}`, which
--- must all match; a list of any of these; or a function of a node.
---@param what any
---@return table[]
---@usage #m:find("Conv") --> 2
function M:find(what)
  return find.listed(find.nodes(self, what), function()
    return find.none(self, what)
  end)
end

--- The one node that `m:find` gives. Raises if there is none, or several.
---@param what any
---@return table
---@usage m:node("Conv_3").op --> Conv
function M:node(what)
  local nodes = find.nodes(self, what)
  if #nodes == 0 then
    text.fail("%s: %s", self.path, find.none(self, what))
  elseif #nodes > 1 then
    text.fail("%s: %d nodes match, and m:find lists them", self.path, #nodes)
  end
  return frozen(nodes[1])
end

--- The node that makes a value; nil for an input or a weight.
---@param name string
---@return table?
---@usage m:producer_of("conv1").name --> Conv_3
function M:producer_of(name)
  find.value(self, name)
  return frozen(graphs.get(self).producers[name])
end

--- The nodes that read a value.
---@param name string
---@return table[]
---@usage m:consumers_of("conv1")[1].name --> Relu_4
function M:consumers_of(name)
  find.value(self, name)
  return find.listed(graphs.get(self).readers[name] or {}, function()
    return "no node reads it"
  end)
end

--- A value's shape and dtype, as far as they can be told without a run, or nil. A length may be a
--- formula of the model's named sizes, or "?".
---@param name string
---@return table?
---@return string?
---@usage m:shape_of("conv1") --> (batch, 16, 8, 8)
function M:shape_of(name)
  local dtype, lengths = tool(self, "tshell.onnx.look.shapes").kept(self):of(find.value(self, name))
  return dtype and core.tuple(lengths), dtype
end

--- Calls `action(node, inputs)` before each node that `what` picks, or with `after`, `action(node, inputs,
--- outputs)`. What it returns replaces those inputs or outputs. Until the hook is removed, the model runs
--- unoptimised.
---@param what any as for `m:find`
---@param action function
---@param options? table `after`
---@return table
---@usage m:hook("Conv", function(node) print(node.name) end)
function M:hook(what, action, options)
  return tool(self, "tshell.onnx.debug.hooks").add(self, what, action, text.check_options(options, { "after" }).after)
end

--- A debugger, which stands before the first node. See `help("Debugger")`.
---@param inputs table name = value, or a dataset
---@param options? table `outputs`; `quiet`, to print nothing at stops
---@return table
---@usage m:debug(inputs).node.name --> Cast_0
function M:debug(inputs, options)
  return tool(self, "tshell.onnx.debug.debugger").new(self, inputs, text.check_options(options, { "outputs", "quiet" }))
end

--- Nil, or the first `node` to make a NaN or an infinity that is no mask, with its `op`, `output` and `cause`.
--- With `dims` it goes through labelled data, as `m:over` does. The finding then has the labels where it is `at`, and
--- its `debug()` opens the debugger there.
---@param inputs table
---@param options? table `dims`, and with that `tile`, `overlap`, `pad`, `batch` and `fill`
---@return table?
---@usage m:find_nonfinite(inputs) --> nil
function M:find_nonfinite(inputs, options)
  if next(text.check_options(options, WALKING_OPTIONS)) then
    return tool(self, "tshell.onnx.debug.across").find_nonfinite(self, inputs, options)
  end
  return tool(self, "tshell.onnx.debug.nonfinite").find(self, inputs)
end

--- The model over labelled data of any size, as a lazy dataset with a variable for each output. `dims` names the
--- dimensions for the model's axes after the batch, and the others go through the batch. A region is computed when it
--- is read, and equals the model's result on the whole array.
---@param data any a variable; or a dataset, or a table of name = variable, for several inputs
---@param options table `dims`; `outputs`, `names`; `tile`, `overlap`, `pad`, `batch`; `missing`, `fill`; `along`
---@return table
---@usage m:over(ts.dataset({images = {{"n", "y", "x"}, inputs.images}}), {dims = {"y", "x"}}).dims.n --> 1
function M:over(data, options)
  return tool(self, "tshell.onnx.over.over").dataset(self, data, options)
end

--- For each output, lists with an entry for each of the input's spatial `axes`. Cell j of the output lies at j *
--- `stride` + `offset` of the input, and sees `reach` cells to each side, and `size` in all. Past a `node` that is not
--- local, those two are infinite.
---@param options? table `outputs`, which may be inner values
---@return table
---@usage m:receptive_field({outputs = {"conv1"}}).conv1.reach[1] --> 1
function M:receptive_field(options)
  return tool(self, "tshell.onnx.over.field")(self, text.check_options(options, { "outputs" }))
end

--- The `least` and `most` of each of the `values` over all samples; the `overflows`, which float16 cannot
--- hold; and the nodes to `keep` in float32 for them.
---@param samples any a list of inputs, or an iterator of them
---@return table
---@usage m:ranges({inputs})
function M:ranges(samples)
  if type(samples) == "table" and rawlen(samples) > 0 then
    core.refuse_names(samples)
  end
  return tool(self, "tshell.onnx.debug.ranges")(self, samples)
end

--- Holds each value against that of the same name in another model's run, or among saved values. Gives the
--- `rows`, the `first` that differs, and the `worst` in order, each with its `absolute` and `relative`
--- error and its `cosine`. With `dims` it goes through labelled data, and tells where the first is `at`.
---@param other any a model, a dataset, a table of name = tensor, or the path of one
---@param inputs table
---@param options? table `rtol`, a share of the largest value; `atol`; those of `m:find_nonfinite`
---@return table
---@usage m:compare(m:to_float16(), inputs)
function M:compare(other, inputs, options)
  options = text.check_options(options, { "rtol", "atol", table.unpack(WALKING_OPTIONS) })
  if has_any(options, WALKING_OPTIONS) then
    return tool(self, "tshell.onnx.debug.across").compare(self, other, inputs, options)
  end
  return tool(self, "tshell.onnx.debug.compare").report(self, other, inputs, options)
end

--- Times each step of warm runs. States stay as they are. See `help("Profile")`.
---@param inputs? table example inputs by default
---@param options? table `runs`; `by`, how it prints
---@return table
---@usage m:profile(inputs)
function M:profile(inputs, options)
  options = text.check_options(options, { "runs", "by" })
  return tool(self, "tshell.onnx.debug.profile").new(self, inputs or self:example_inputs(), options)
end

--- A new model of the nodes between some values. Declared inputs that it needs are added.
---@param options table `inputs` and `outputs`, names or patterns; `sample`, inputs for types that only a run tells
---@return table
---@usage m:extract({outputs = {"conv1"}})
function M:extract(options)
  local _ <close> = core.on_host()
  options = text.check_options(options, { "inputs", "outputs", "sample" })
  return tool(self, "tshell.onnx.write.extract").extract(self, options)
end

--- A new model that also has inner values as outputs, for another runtime to run.
---@param names? any names or patterns; all by default
---@param options? table `sample`
---@return table
---@usage m:expose({"conv1"})
function M:expose(names, options)
  local _ <close> = core.on_host()
  return tool(self, "tshell.onnx.write.extract").expose(self, names, text.check_options(options, { "sample" }).sample)
end

--- A new model with numbers for named sizes, which are given as for `m:example_inputs`.
---@param sizes table
---@return table
---@usage m:with_sizes({batch = 1})
function M:with_sizes(sizes)
  local _ <close> = core.on_host()
  return tool(self, "tshell.onnx.write.change").with_sizes(self, sizes)
end

--- A new model with other values for some weights, which keep their dtypes and shapes.
---@param weights table name = tensor
---@return table
---@usage m:with_weights({["2.bias"] = m.weights["2.bias"] * 0})
function M:with_weights(weights)
  local _ <close> = core.on_host()
  return tool(self, "tshell.onnx.write.change").with_weights(self, weights)
end

--- A new model with other names for some of its inputs, outputs, inner values, weights, nodes or named sizes.
---@param names table old = new
---@return table
---@usage m:rename({images = "digits"}).inputs[1].name --> digits
function M:rename(names)
  return tool(self, "tshell.onnx.write.change").rename(self, names)
end

--- A new model with these texts in its metadata. An entry that is false is removed.
---@param entries table name = text
---@return table
---@usage m:with_metadata({author = "lab"}).metadata.author --> lab
function M:with_metadata(entries)
  return tool(self, "tshell.onnx.write.change").with_metadata(self, entries)
end

--- A new model in which a function, or a module, takes the place of each node that `what` picks. It gets the node's
--- inputs, and is exported as by `to_model`. If its results have other shapes, the rest of the model must take them.
---@param what any as for `m:find`
---@param f function
---@param options? table `sample`, inputs to trace it on, where example inputs will not do
---@return table
---@usage m:replace("Relu_4", function(x) return x:sigmoid() end):producer_of("edges").op --> Sigmoid
function M:replace(what, f, options)
  local _ <close> = core.on_host()
  return tool(self, "tshell.onnx.write.edit").replace(self, what, f, text.check_options(options, { "sample" }))
end

--- A new model that applies a function, or a module, to an input or to the output of each node that `what` picks.
---@param what any the name of an input, or as for `m:find`
---@param f function
---@param options? table `sample`
---@return table
---@usage m:insert("Conv", function(x) return x:clip(-6, 6) end)
function M:insert(what, f, options)
  local _ <close> = core.on_host()
  return tool(self, "tshell.onnx.write.edit").insert(self, what, f, text.check_options(options, { "sample" }))
end

--- A new model without some nodes, each of which passes its input on; or without an output, or an input that
--- nothing reads. What is then no longer needed goes too.
---@param what any names of ports, or as for `m:find`
---@param options? table `sample`
---@return table
---@usage #m:remove("Softmax"):find("Softmax") --> 0
function M:remove(what, options)
  local _ <close> = core.on_host()
  return tool(self, "tshell.onnx.write.edit").remove(self, what, text.check_options(options, { "sample" }))
end

--- A new model that does the same with fewer nodes, for every size of its inputs. Constants and shapes are folded,
--- dead and repeated nodes dropped, and batch norms merged into their layers. It adds only standard operators.
---@return table
---@usage #m:simplify():find("Constant") --> 0
function M:simplify()
  local _ <close> = core.on_host()
  return tool(self, "tshell.onnx.simplify.simplify").model(self)
end

--- A new model in integers, whose `report` tells what became of each layer. `to` is "int8", which needs samples as
--- `calibration`; "int8_dynamic"; or "int4" or "int8_weights", for weights alone. The most harmful layers stay in
--- float if the outputs' relative RMS error would be over `max_error`, or `metric(model)` fall by over `max_drop`.
--- With `dims`, as for `m:over`, the samples are tiles of labelled data.
---@param options table `to`: "int8", "int8_dynamic" or "int4"; `calibration`, `max_error`, `metric`, `max_drop`;
---  `keep`, `method`, `percentile`, `block_size` and `accuracy_level`
---@return table
---@usage #m:quantize({to = "int8_dynamic"}):find("MatMulInteger") --> 1
function M:quantize(options)
  local _ <close> = core.on_host()
  local known = { table.unpack(QUANTIZE_OPTIONS) }
  options = text.check_options(options, table.move(SAMPLING_OPTIONS, 1, #SAMPLING_OPTIONS, #known + 1, known))
  if has_any(options, SAMPLING_OPTIONS) then
    options = tool(self, "tshell.onnx.over.sampling")(self, options)
  end
  return tool(self, "tshell.onnx.quantize.quantize")(self, options)
end

--- A new model that computes in float16, also in its subgraphs. Its inputs and outputs keep their dtypes. Given
--- `samples`, as for `m:quantize`, or one `sample` of inputs, the nodes that would overflow stay in float32.
---@param options? table `keep`, more nodes to leave in float32, as for `m:find`; `samples`; `sample`
---@return table
---@usage ts.save("half.onnx", m:to_float16())
function M:to_float16(options)
  local _ <close> = core.on_host()
  return tool(self, "tshell.onnx.write.float16")(self, text.check_options(options, { "keep", "samples", "sample" }))
end

--- Writes a folder for `tshell run`: the model or a part of it, its inputs in this run, and its outputs.
---@param folder string
---@param inputs table
---@param options? table `inputs` and `outputs`, as for `m:extract`
---@usage m:save_reproducer("case", inputs)
function M:save_reproducer(folder, inputs, options)
  local _ <close> = core.on_host()
  options = text.check_options(options, { "inputs", "outputs" })
  tool(self, "tshell.onnx.write.reproducer").from_run(self, folder, inputs, options)
end

return M
