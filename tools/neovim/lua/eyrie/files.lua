-- Keeps open buffers in step with what the agent wrote. A bare `:checktime` would open a dialog.

local M = {}

--- Whether its file did not exist when editing began. Only `:file` tells.
local function is_new(buffer)
  return vim.api.nvim_buf_call(buffer, function()
    return vim.fn.execute("file"):find(vim.fn.gettext("[New]"), 1, true) ~= nil
  end)
end

local function may_reload(buffer)
  return vim.api.nvim_buf_call(buffer, function()
    return vim.o.autoread and not vim.bo.modified
  end)
end

--- Reloads it if nothing is lost by that. Returns true, once, if it stays different from its file.
local function is_left_behind(buffer)
  if is_new(buffer) then -- For these `:checktime` asks, whatever FileChangedShell says.
    if not vim.uv.fs_stat(vim.api.nvim_buf_get_name(buffer)) or vim.b[buffer].eyrie_told then
      return false
    elseif may_reload(buffer) then
      vim.api.nvim_buf_call(buffer, function()
        vim.cmd("silent edit")
      end)
      return false
    end
    vim.b[buffer].eyrie_told = true
    return true
  end
  local differs = false
  local handler = vim.api.nvim_create_autocmd("FileChangedShell", {
    buffer = buffer,
    callback = function()
      differs, vim.v.fcs_choice = vim.v.fcs_reason ~= "time" and vim.v.fcs_reason ~= "mode", ""
    end,
  })
  vim.cmd("silent! checktime " .. buffer)
  vim.api.nvim_del_autocmd(handler)
  return differs
end

--- Returns the names of the buffers that were not reloaded. `:write` warns before it overwrites their files.
function M.reload()
  local names = {}
  for _, buffer in ipairs(vim.api.nvim_list_bufs()) do
    local name = vim.api.nvim_buf_get_name(buffer)
    local is_file = vim.api.nvim_buf_is_loaded(buffer) and vim.bo[buffer].buftype == "" and name ~= ""
    if is_file and is_left_behind(buffer) then
      table.insert(names, vim.fn.fnamemodify(name, ":t"))
    end
  end
  return names
end

return M
