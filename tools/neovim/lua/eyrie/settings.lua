-- What `setup` was given.

local TYPES = { command = "table", provider = "string", model = "string", mode = "string" }

local M = { values = { command = { "eyrie", "serve", "--shared" } } }

--- `command` starts the daemon. `provider`, `model` and `mode` are for new sessions.
function M.setup(options)
  for name, value in pairs(options or {}) do
    if not TYPES[name] then
      local known = table.concat(vim.fn.sort(vim.tbl_keys(TYPES)), ", ")
      error(("eyrie: setup has no option `%s`. It has %s."):format(name, known), 2)
    elseif type(value) ~= TYPES[name] or name == "command" and type(value[1]) ~= "string" then
      local wanted = name == "command" and "list of a program and its arguments" or TYPES[name]
      error(("eyrie: the option `%s` must be a %s."):format(name, wanted), 2)
    end
  end
  for name, value in pairs(options or {}) do
    M.values[name] = value
  end
end

return M
