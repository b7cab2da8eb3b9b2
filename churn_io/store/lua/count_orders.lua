-- Add marks to one hour's HyperLogLog, and note its new count.
local counts, marks, field = KEYS[1], KEYS[2], ARGV[1]
local MOST_ARGUMENTS = 4000

local changed = #ARGV == 1
for first = 2, #ARGV, MOST_ARGUMENTS do
  changed = redis.call("PFADD", marks, unpack(ARGV, first, math.min(first + MOST_ARGUMENTS - 1, #ARGV))) == 1 or changed
end
if changed and redis.call("EXISTS", marks) == 1 then
  redis.call("HSET", counts, field, redis.call("PFCOUNT", marks))
end
