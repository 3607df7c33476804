-- Everything that must be atomic within one shard. ARGV[1] names the function; KEYS are the shard's,
-- in the order of layout.py, and share a hash tag.
--
-- A stream's meta hash counts bytes `written`, `consumed` and `trimmed`, and items `total`, `done` and `lost`.
-- All but `publish` run even when Redis is out of memory, since only workers and `serve` can free any.
-- Each entry records the running totals, so that trimming needs no pass over the entries.

local flows = {stream = KEYS[1], meta = KEYS[2]}
local findings = {stream = KEYS[3], meta = KEYS[4]}
local lease, snapshot, unreadable, senders = KEYS[5], KEYS[6], KEYS[7], KEYS[8]
local MAX_SENDERS = 4096 -- past it all are forgotten and send their latest again, which workers ignore

local function number(log, field)
  return tonumber(redis.call('HGET', log.meta, field)) or 0
end

local function raise(log, field, value)
  if value > number(log, field) then redis.call('HSET', log.meta, field, value) end
end

local function held(log)
  return number(log, 'written') - number(log, 'trimmed')
end

local function drop_oldest(log)
  local fields, entry = redis.call('XRANGE', log.stream, '-', '+', 'COUNT', 1)[1][2], {}
  for at = 1, #fields, 2 do entry[fields[at]] = fields[at + 1] end
  redis.call('XTRIM', log.stream, 'MAXLEN', redis.call('XLEN', log.stream) - 1)
  local total = tonumber(entry.total) or 0
  redis.call('HINCRBY', log.meta, 'lost', math.max(total - number(log, 'done'), 0))
  raise(log, 'done', total)
  raise(log, 'trimmed', tonumber(entry.written) or 0)
end

-- Redis's own bytes for an entry count too, or empty batches could grow a stream without bound.
local ENTRY_BYTES = 128

local function append(log, body, count, limit)
  while held(log) + #body + ENTRY_BYTES > limit and redis.call('XLEN', log.stream) > 0 do drop_oldest(log) end
  local written = redis.call('HINCRBY', log.meta, 'written', #body + ENTRY_BYTES)
  local total = redis.call('HINCRBY', log.meta, 'total', count)
  redis.call('HSET', log.meta, 'limit', limit)
  redis.call('XADD', log.stream, '*', 'total', total, 'written', written, 'body', body)
end

local function trim(log, id, written)
  redis.call('XTRIM', log.stream, 'MINID', id)
  redis.call('XDEL', log.stream, id)
  raise(log, 'trimmed', tonumber(written))
end

local function cursor()
  return redis.call('HGET', flows.meta, 'cursor') or '0-0'
end

local run = {}

-- Returns the sender's last batch that Redis has. The batch is added only if it is the next one, so a
-- repeat changes nothing, and a sender learns when a restart or failover has lost some. `skips` says
-- that it cannot send those again. Nothing is added either when the stream is full and the sender waits.
function run.publish(sender, sequence, skips, body, count, limit, waits)
  local last = tonumber(redis.call('HGET', senders, sender)) or 0
  sequence, limit = tonumber(sequence), tonumber(limit)
  if sequence <= last or (sequence > last + 1 and skips == '0') then return last end
  if waits == '1' and held(flows) + #body + ENTRY_BYTES > limit and redis.call('XLEN', flows.stream) > 0 then
    redis.call('HSET', flows.meta, 'crowded', 1)
    return last
  end
  append(flows, body, count, limit)
  if last == 0 and redis.call('HLEN', senders) >= MAX_SENDERS then redis.call('DEL', senders) end
  redis.call('HSET', senders, sender, sequence)
  return sequence
end

-- Takes or renews the lease. Returns whether the shard needs trimming, or nil when it is another's.
function run.hold(owner, milliseconds)
  if (redis.call('GET', lease) or owner) ~= owner then return nil end
  redis.call('SET', lease, owner, 'PX', milliseconds)
  local finished = number(flows, 'consumed') - number(flows, 'trimmed')
  local blocks_sender = number(flows, 'crowded') == 1 and finished >= held(flows)
  return (blocks_sender or 4 * finished > number(flows, 'limit')) and 1 or 0
end

-- Asks the shard's worker to save and trim as soon as it has read everything.
function run.crowd()
  if held(flows) > 0 then redis.call('HSET', flows.meta, 'crowded', 1) end
end

function run.release(owner)
  if redis.call('GET', lease) == owner then redis.call('DEL', lease) end
end

function run.load()
  return {cursor(), redis.call('GET', snapshot)}
end

-- Moves the cursor, publishes findings and stores a snapshot, all or nothing. It is refused when the
-- lease has passed to another worker, or when Redis has lost a commit that this one builds on.
function run.commit(owner, from, to, total, written, found, count, limit, state, missing)
  if redis.call('GET', lease) ~= owner or cursor() ~= from then return 0 end
  if state ~= '' then
    trim(flows, to, written)
    redis.call('SET', snapshot, state)
    redis.call('HDEL', flows.meta, 'crowded')
  end
  redis.call('HSET', flows.meta, 'cursor', to)
  redis.call('HINCRBY', flows.meta, 'missing', missing)
  raise(flows, 'done', tonumber(total))
  raise(flows, 'consumed', tonumber(written))
  if found ~= '' then append(findings, found, count, tonumber(limit)) end
  return 1
end

-- Keeps the start of the latest unreadable entries, for somebody to look at.
function run.set_aside(name, cause, body)
  for _, entry in ipairs(redis.call('XREVRANGE', unreadable, '+', '-')) do
    if entry[2][2] == name then return end
  end
  redis.call('XADD', unreadable, 'MAXLEN', 32, '*', 'entry', name, 'cause', cause, 'body', body)
  redis.call('HINCRBY', flows.meta, 'unreadable', 1)
end

function run.stored(id, total, written)
  trim(findings, id, written)
  raise(findings, 'done', tonumber(total))
end

-- Its one key is the set of workers, which belongs to no shard. Returns those that are alive.
function run.announce(name, milliseconds)
  local workers, time = KEYS[1], redis.call('TIME')
  local now = time[1] * 1000 + math.floor(time[2] / 1000)
  redis.call('ZADD', workers, now + milliseconds, name)
  redis.call('ZREMRANGEBYSCORE', workers, 0, now)
  return redis.call('ZRANGE', workers, 0, -1)
end

function run.status()
  local oldest = redis.call('XRANGE', flows.stream, '(' .. cursor(), '+', 'COUNT', 1)[1]
  return {
    number(flows, 'total') - number(flows, 'done'), oldest and oldest[1] or false, redis.call('EXISTS', lease),
    number(flows, 'lost'), number(findings, 'lost'), number(flows, 'missing'), number(flows, 'unreadable'),
  }
end

return run[ARGV[1]](unpack(ARGV, 2))
