---@meta quantscope
-- Annotations for the Lua language server. This file is for editors, and is never run.
-- luacheck: ignore

---@class quantscope
---@field version string The release
---@field rank integer The MPI rank, 0 without mpirun
local quantscope = {}

---Opens a model or snapshot
---@param model string
---@param data? string
---@param options? quantscope.Options
---@return quantscope.Experiment
---@overload fun(model: string, options: quantscope.Options): quantscope.Experiment
function quantscope.open(model, data, options) end

---Runs a model or snapshot over all the data
---@param model string
---@param data string
---@param output? string
---@param options? quantscope.Options
---@return { samples: integer, top1: number?, top5: number? }
function quantscope.infer(model, data, output, options) end

---Writes a model, arrays or a folder of images as HDF5
---@param source string
---@param output string
---@param options? quantscope.Options
---@return table
function quantscope.import(source, output, options) end

---Describes a file
---@param path string
---@return table
function quantscope.info(path) end

---Where a file is now, if it has moved with a script that was written in `folder`
---@param path string
---@param folder string
---@param script string
---@return string
function quantscope.moved(path, folder, script) end

---A value as JSON
---@param value any
---@return string
function quantscope.json(value) end

---@class quantscope.Experiment
local Experiment = {}

---Frees the experiment early
function Experiment:close() end
