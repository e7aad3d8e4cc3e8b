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

command("EyrieMode", {
  desc = "Set what the agent may do unasked",
  nargs = "?",
  complete = function(typed)
    return vim.tbl_filter(function(mode)
      return vim.startswith(mode, typed)
    end, { "ask", "acceptEdits", "auto", "plan", "full" })
  end,
}, function(actions, mode)
  actions.mode(mode)
end)

command("EyrieModel", { desc = "Set the session's model", nargs = "?" }, function(actions, model)
  actions.model(model)
end)

command("EyrieTrust", { desc = "Trust the project (with !, no longer)", bang = true }, function(actions, _, given)
  actions.trust(not given.bang)
end)

command("EyrieDiff", { desc = "Show what the last turn changed", count = 1 }, function(actions, _, given)
  actions.diff(given.count)
end)

command("EyrieUndo", {
  desc = "Take back the last turn (with !, leave its files)",
  count = 1,
  bang = true,
}, function(actions, _, given)
  actions.undo(given.count, not given.bang)
end)
