-- Remove the outbox entries that have been sent, and hand the next ones to one publisher at a time.
local outbox, publisher = KEYS[1], KEYS[2]
local owner, lease_ms, most = ARGV[1], ARGV[2], ARGV[3] -- then the ids of the entries sent

if #ARGV > 3 then
  redis.call("XDEL", outbox, unpack(ARGV, 4))
end
local holder = redis.call("GET", publisher)
if holder and holder ~= owner then
  return {}
end
local entries = redis.call("XRANGE", outbox, "-", "+", "COUNT", most)
if #entries > 0 then
  redis.call("SET", publisher, owner, "PX", lease_ms)
elseif holder then
  redis.call("DEL", publisher)
end
return entries
