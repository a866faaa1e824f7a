-- Draws the pictures of the manual. From the top folder:  tshell docs/pictures.lua
local digits, m = ts.open("examples/digits.h5"), ts.open("examples/digits.onnx")
local image = digits.images["3:4"]
local inner = m:run({ images = image }, { outputs = { "edges", "probabilities" } })
local panels = {
  ts.imshow(image[0], { cmap = "gray_r", title = "the input" }),
  ts.imshow(inner.edges[0], { cmap = "magma", title = "its first layer's 16 channels" }),
  ts.bar(inner.probabilities[0], { title = "the probabilities" }),
}
ts.save("docs/pictures/model.png", ts.panels(panels, { columns = 3, width = 1100, height = 320 }))

local t2m = ts.open("examples/weather.nc").t2m
local months = t2m:groupby("time.month"):mean():sel({ month = { 1, 7 } })
local options = { col = "month", levels = 14, coastlines = true, cmap = "RdYlBu_r", width = 1100, height = 320 }
ts.save("docs/pictures/maps.png", months:contourf(options))
