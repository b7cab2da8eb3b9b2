-- The commands that this user may not run on KEYS[1]. ARGV holds pairs: a command, and how many arguments it takes.
local refused = {}
for at = 1, #ARGV, 2 do
  local call = { ARGV[at] }
  for _ = 1, tonumber(ARGV[at + 1]) do
    table.insert(call, KEYS[1])
  end
  -- A service that hides the check, or the command, raises an error: that is no refusal.
  local answered, allowed = pcall(function() return redis.acl_check_cmd(unpack(call)) end)
  if answered and not allowed then
    table.insert(refused, ARGV[at])
  end
end
return refused
