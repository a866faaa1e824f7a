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
local WALKING_OPTIONS = text.words("dims tile overlap pad batch fill along")
local SAMPLING_OPTIONS = text.words("dims along tile missing fill most_samples")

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

--- Describes the model in about a screenful, with shapes, parameters and multiply-adds. Nodes are grouped by the scopes
--- in their names, such as "encoder/layer.3". No weights are read.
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

--- Lists the nodes whose name, operator or output matches `what`, also inside subgraphs. That is a name, a glob with
--- `*` and `?`, or a Lua pattern with `^`, `$` or `%`. It may also be a table with any of `name`, `op`, `input` and
--- `output`, which must all match; a list of any of these; or a function that tests a node.
---@param what any
---@return table[]
---@usage #m:find("Conv") --> 2
function M:find(what)
  return find.listed(find.nodes(self, what), function()
    return find.none(self, what)
  end)
end

--- Finds one node, as `m:find` does. Raises if none matches, or several do.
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

--- The shape and dtype of a value, as far as they are known without a run; or nil. A length may be a formula of the
--- model's named sizes, or "?" if it is unknown.
---@param name string
---@return table?
---@return string?
---@usage m:shape_of("conv1") --> (batch, 16, 8, 8)
function M:shape_of(name)
  local dtype, lengths = tool(self, "tshell.onnx.look.shapes").kept(self):of(find.value(self, name))
  return dtype and core.tuple(lengths), dtype
end

--- Adds a function that is called as `action(node, inputs)` before each node that `what` picks. Tensors that it returns
--- replace those inputs. With `after`, it is called afterwards as `action(node, inputs, outputs)`, and replaces the
--- outputs. The model runs without the optimiser until the hook is removed.
---@param what any as for `m:find`
---@param action function
---@param options? table `after`
---@return table
---@usage m:hook("Conv", function(node) print(node.name) end)
function M:hook(what, action, options)
  return tool(self, "tshell.onnx.debug.hooks").add(self, what, action, text.check_options(options, { "after" }).after)
end

--- Starts a debugger on these inputs, stopped before the first node. See `?Debugger`.
---@param inputs table name = value, or a dataset
---@param options? table `outputs`; `quiet`, to print nothing at stops
---@return table
---@usage m:debug(inputs).node.name --> Cast_0
function M:debug(inputs, options)
  return tool(self, "tshell.onnx.debug.debugger").new(self, inputs, text.check_options(options, { "outputs", "quiet" }))
end

--- Finds the first node that makes a NaN or an infinity, other than in an attention mask. Gives its `node`, `op`,
--- `output` and `cause`, or nil if there is none. With `dims` it searches labelled data, as for `m:over`. The result
--- then has the labels of the place in `at`, and its `debug()` opens the debugger there.
---@param inputs table
---@param options? table `dims`, and with that `tile`, `overlap`, `pad`, `batch`, `fill` and `along`
---@return table?
---@usage m:find_nonfinite(inputs) --> nil
function M:find_nonfinite(inputs, options)
  if next(text.check_options(options, WALKING_OPTIONS)) then
    return tool(self, "tshell.onnx.debug.across").find_nonfinite(self, inputs, options)
  end
  return tool(self, "tshell.onnx.debug.nonfinite").find(self, inputs)
end

--- Applies the model to labelled data of any size, and gives a lazy dataset with a variable for each output. `dims`
--- names the dimensions that go to the model's axes after the batch; all others go through the batch. A region is
--- computed when it is read, in tiles, and equals the model's result on the whole array.
---@param data any a variable; or a dataset, or a table of name = variable, for several inputs
---@param options table `dims`; `outputs`, `names`; `tile`, `overlap`, `pad`, `batch`; `missing`, `fill`; `along`
---@return table
---@usage m:over(ts.dataset({images = {{"n", "y", "x"}, inputs.images}}), {dims = {"y", "x"}}).dims.n --> 1
function M:over(data, options)
  return tool(self, "tshell.onnx.over.over").dataset(self, data, options)
end

--- Tells how much of the input each cell of an output depends on. For each output it has lists, with an entry for each
--- of the input's spatial `axes`. Cell j of the output is centred on the input's `j * stride + offset`, looks `reach`
--- cells to each side, and spans `size` cells. The last two are infinite after a `node` that looks at the whole input.
---@param options? table `outputs`, which may be inner values
---@return table
---@usage m:receptive_field({outputs = {"conv1"}}).conv1.reach[1] --> 1
function M:receptive_field(options)
  return tool(self, "tshell.onnx.over.field")(self, text.check_options(options, { "outputs" }))
end

--- Runs the model on samples, and records the `least` and `most` of each of its `values`. `overflows` lists the values
--- that float16 cannot hold, and `keep` the nodes that should therefore stay in float32.
---@param samples any a list of inputs, or an iterator of them
---@return table
---@usage m:ranges({inputs})
function M:ranges(samples)
  if type(samples) == "table" and rawlen(samples) > 0 then
    core.refuse_names(samples)
  end
  return tool(self, "tshell.onnx.debug.ranges")(self, samples)
end

--- Compares each inner value with the one of the same name in another model, or in saved values. The result has `rows`
--- for all values, the `first` that differs, and the `worst` in order. Each has its `absolute` and `relative` error,
--- and its `cosine` similarity. With `dims` it goes through labelled data, and `at` tells where the first difference
--- is.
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

--- Times each step of the model, after warming it up. The states of a stateful model stay as they are. See `?Profile`.
---@param inputs? table example inputs by default
---@param options? table `runs`; `by`, how it prints
---@return table
---@usage m:profile(inputs)
function M:profile(inputs, options)
  options = text.check_options(options, { "runs", "by" })
  return tool(self, "tshell.onnx.debug.profile").new(self, inputs or self:example_inputs(), options)
end

--- Cuts out the nodes between some values, as a new model. Any inputs of this model that they also need are added.
---@param options table `inputs` and `outputs`, names or patterns; `sample`, inputs for types that only a run tells
---@return table
---@usage m:extract({outputs = {"conv1"}})
function M:extract(options)
  local _ <close> = core.on_host()
  options = text.check_options(options, { "inputs", "outputs", "sample" })
  return tool(self, "tshell.onnx.write.extract").extract(self, options)
end

--- Gives a new model that also has inner values as outputs, so that another runtime can show them.
---@param names? any names or patterns; all by default
---@param options? table `sample`
---@return table
---@usage m:expose({"conv1"})
function M:expose(names, options)
  local _ <close> = core.on_host()
  return tool(self, "tshell.onnx.write.extract").expose(self, names, text.check_options(options, { "sample" }).sample)
end

--- Gives a new model in which free sizes, such as `batch`, are fixed. They are given as for `m:example_inputs`.
---@param sizes table
---@return table
---@usage m:with_sizes({batch = 1})
function M:with_sizes(sizes)
  local _ <close> = core.on_host()
  return tool(self, "tshell.onnx.write.change").with_sizes(self, sizes)
end

--- Gives a new model with other values for some weights. Those keep their dtypes and shapes.
---@param weights table name = tensor
---@return table
---@usage m:with_weights({["2.bias"] = m.weights["2.bias"] * 0})
function M:with_weights(weights)
  local _ <close> = core.on_host()
  return tool(self, "tshell.onnx.write.change").with_weights(self, weights)
end

--- Gives a new model with other names for some of its inputs, outputs, inner values, weights, nodes or named sizes.
---@param names table old = new
---@return table
---@usage m:rename({images = "digits"}).inputs[1].name --> digits
function M:rename(names)
  return tool(self, "tshell.onnx.write.change").rename(self, names)
end

--- Gives a new model with these texts in its metadata. An entry that is false is removed.
---@param entries table name = text
---@return table
---@usage m:with_metadata({author = "lab"}).metadata.author --> lab
function M:with_metadata(entries)
  return tool(self, "tshell.onnx.write.change").with_metadata(self, entries)
end

--- Gives a new model in which a function or a module takes the place of each node that `what` picks. It gets the node's
--- inputs, and is turned into nodes as by `to_model`. Its results may have other shapes, if the rest of the model can
--- take those.
---@param what any as for `m:find`
---@param f function
---@param options? table `sample`, inputs to trace it on, where example inputs will not do
---@return table
---@usage m:replace("Relu_4", function(x) return x:sigmoid() end):producer_of("edges").op --> Sigmoid
function M:replace(what, f, options)
  local _ <close> = core.on_host()
  return tool(self, "tshell.onnx.write.edit").replace(self, what, f, text.check_options(options, { "sample" }))
end

--- Gives a new model that applies a function or a module to one of its inputs, or to the output of each node that
--- `what` picks.
---@param what any the name of an input, or as for `m:find`
---@param f function
---@param options? table `sample`
---@return table
---@usage m:insert("Conv", function(x) return x:clip(-6, 6) end)
function M:insert(what, f, options)
  local _ <close> = core.on_host()
  return tool(self, "tshell.onnx.write.edit").insert(self, what, f, text.check_options(options, { "sample" }))
end

--- Gives a new model without some nodes; what read a node's output then reads its input. It also removes an output, or
--- an input that nothing reads. Whatever is no longer needed goes too.
---@param what any names of ports, or as for `m:find`
---@param options? table `sample`
---@return table
---@usage #m:remove("Softmax"):find("Softmax") --> 0
function M:remove(what, options)
  local _ <close> = core.on_host()
  return tool(self, "tshell.onnx.write.edit").remove(self, what, text.check_options(options, { "sample" }))
end

--- Gives a new model that computes the same with fewer nodes, for inputs of every size. It folds constants and shapes,
--- drops dead and repeated nodes, and merges batch norms into their layers. It adds only standard operators.
---@return table
---@usage #m:simplify():find("Constant") --> 0
function M:simplify()
  local _ <close> = core.on_host()
  return tool(self, "tshell.onnx.simplify.simplify").model(self)
end

--- Gives a new, smaller model that stores its weights as integers. `to` is "int8", which needs typical inputs as
--- `calibration`; "int8_dynamic"; or "int4" or "int8_weights", which leave activations in float. The layers that cause
--- most error stay in float, until the outputs' relative RMS error is within `max_error`, or your `metric(model)` falls
--- by at most `max_drop`. The new model's `report` tells what became of each layer. With `dims`, as for `m:over`, the
--- samples are tiles of labelled data; or with `along`, the steps of a stateful model.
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

--- Gives a new model that computes in float16, also in its subgraphs. Its inputs and outputs keep their dtypes. Given
--- `samples`, as for `m:quantize`, or one `sample` of inputs, it leaves in float32 the nodes that would overflow.
---@param options? table `keep`, more nodes to leave in float32, as for `m:find`; `samples`; `sample`
---@return table
---@usage ts.save("half.onnx", m:to_float16())
function M:to_float16(options)
  local _ <close> = core.on_host()
  return tool(self, "tshell.onnx.write.float16")(self, text.check_options(options, { "keep", "samples", "sample" }))
end

--- Writes a test folder for `tshell run`, to pass a fault on. It has the model or a part of it, with the inputs and
--- outputs of this run.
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
