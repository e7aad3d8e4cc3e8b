-- The commands. The rest of the plugin loads when one is first used.

local function command(name, options, run)
  vim.api.nvim_create_user_command(name, function(given)
    run(require("eyrie.actions"), given.args ~= "" and given.args or nil, given)
  end, options)
end

command("Eyrie", {
  desc = "Prompt the agent, with the buffer or the range attached (with !, nothing)",
  nargs = "*",
  range = true,
  bang = true,
}, function(actions, text, given)
  local range = given.range > 0 and { given.line1, given.line2 } or nil
  actions.prompt(text, { attach = not given.bang, range = range })
end)

command("EyrieAnswer", { desc = "Answer the waiting approval or question" }, function(actions)
  actions.answer()
end)

command("EyrieStop", { desc = "Interrupt the turn" }, function(actions)
  actions.interrupt()
end)

command("EyrieNew", { desc = "Start a session with this provider", nargs = "?" }, function(actions, provider)
  actions.new(provider)
end)

command("EyrieOpen", { desc = "Reopen a session of this directory", nargs = "?" }, function(actions, session_id)
  actions.open(session_id)
end)
