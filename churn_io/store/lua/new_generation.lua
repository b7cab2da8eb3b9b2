-- Change the live model or the policy, and number the change. Replies 0 if the model is not the one that was seen.
local control, history = KEYS[1], KEYS[2]
local seen_epoch, now, entry = ARGV[1], tonumber(ARGV[2]), ARGV[3] -- then fields and values; "*" stands for the number

local epoch, policy_version = unpack(redis.call("HMGET", control, "epoch", "policy_version"))
if seen_epoch ~= "" and seen_epoch ~= (epoch or "0") then
  return 0
end
-- Taking the time keeps a number from ever repeating, even after Redis is emptied.
local generation = math.max((tonumber(epoch) or 0) + 1, (tonumber(policy_version) or 0) + 1, now)
for i = 4, #ARGV, 2 do
  redis.call("HSET", control, ARGV[i], ARGV[i + 1] == "*" and generation or ARGV[i + 1])
end
if entry ~= "" then
  redis.call("RPUSH", history, entry)
end
return 1
